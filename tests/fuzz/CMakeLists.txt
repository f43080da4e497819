# Each NAME_fuzzer.cpp starts from the files in inputs/NAME, where what it finds is kept too. With CORTADO_FUZZ it is
# a libFuzzer program; otherwise it is a test that replays those files.
if(CORTADO_FUZZ)
  # An archive of the readers alone, which spares the fuzzers the rest of the build.
  file(GLOB_RECURSE readers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/base/*.cpp ${PROJECT_SOURCE_DIR}/src/formats/*.cpp
       ${PROJECT_SOURCE_DIR}/src/importer/*.cpp)
  add_library(fuzz_driver STATIC ${readers} $<TARGET_OBJECTS:cortado_proto>)
  add_dependencies(fuzz_driver cortado_proto)
  get_target_property(libraries cortado LINK_LIBRARIES)
  target_link_libraries(fuzz_driver PUBLIC ${libraries})
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(fuzz_driver PUBLIC -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
  target_link_options(fuzz_driver PUBLIC ${sanitizers})
else()
  add_library(fuzz_driver OBJECT replay.cpp)
  target_link_libraries(fuzz_driver PUBLIC cortado cortado_internals)
endif()

add_custom_target(fuzzers)
file(GLOB fuzzers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_fuzzer.cpp)
foreach(source ${fuzzers})
  string(REPLACE _fuzzer.cpp "" name ${source})
  add_executable(${name}_fuzzer ${source})
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_driver)
  add_dependencies(fuzzers ${name}_fuzzer)
  file(GLOB inputs CONFIGURE_DEPENDS inputs/${name}/*)
  add_test(NAME fuzz_${name} COMMAND ${name}_fuzzer ${inputs})
endforeach()

find_package(GTest REQUIRED)

# Tests spend their time in the library, so they are compiled for a short build.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

# One program for each folder that has *_test.cpp files. It links what it uses of support/.
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC cortado cortado_internals GTest::gtest)
set_source_files_properties(support/sample_images.cpp PROPERTIES
                            COMPILE_DEFINITIONS CORTADO_SAMPLE_IMAGES="${CMAKE_CURRENT_SOURCE_DIR}/formats/images")

file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM tests REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder ${folders})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE test_support GTest::gtest_main)
  add_test(NAME ${folder} COMMAND ${folder}_test)
endforeach()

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
if(NOT TARGET cortado_cuda)
  list(REMOVE_ITEM folders cuda)
endif()
if(NOT TARGET cortado_nccl)
  list(REMOVE_ITEM folders nccl)
endif()
add_custom_target(unit_tests)
foreach(folder ${folders})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE test_support GTest::gtest_main)
  add_dependencies(unit_tests ${folder}_test)
  add_test(NAME ${folder} COMMAND ${folder}_test)
  set_tests_properties(${folder} PROPERTIES LABELS unit)
  if(CORTADO_PRECOMPILE AND folder STREQUAL api)
    target_precompile_headers(api_test PRIVATE ${CORTADO_COMMON_HEADERS} <gtest/gtest.h>)
  elseif(CORTADO_PRECOMPILE)
    target_precompile_headers(${folder}_test REUSE_FROM api_test)
  endif()
endforeach()
target_sources(runtime_test PRIVATE rewrites/random_net.cpp)
if(TARGET cortado_cuda)
  target_link_libraries(cuda_test PRIVATE cortado_cuda)
endif()

if(TARGET cortado_nccl)
  # The module's source, with a stand-in for its libraries.
  target_sources(nccl_test PRIVATE ${PROJECT_SOURCE_DIR}/src/ranks/modules/nccl.cpp)
  target_include_directories(nccl_test SYSTEM PRIVATE $<TARGET_PROPERTY:cortado_nccl,INCLUDE_DIRECTORIES>)
endif()

# A plug-in for the tests of the command line.
add_library(formulas MODULE plugins/formulas.cpp)
target_link_libraries(formulas PRIVATE cortado)

add_subdirectory(fuzz)
add_subdirectory(sweep)

# The suites that drive the binary. Each runs on the CPU, and under the label `gpu` on the first GPU.
find_program(CORTADO_PYTHON python3 DOC "A Python with the packages of tests/requirements.txt")
function(cortado_add_python_test name)
  add_test(NAME ${name} COMMAND ${CORTADO_PYTHON} -B ${ARGN} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1 TIMEOUT 1800)
  if(name MATCHES "_gpu$")
    set_tests_properties(${name} PROPERTIES LABELS gpu)
  endif()
endfunction()
set(binary $<TARGET_FILE:cortado_tool>)

cortado_add_python_test(cli -m pytest -q -rs cli --cortado=${binary})
cortado_add_python_test(conformance conformance/run.py --binary=${binary})
cortado_add_python_test(troubles troubles/run.py --binary=${binary})
add_executable(onnx_nodes_runner onnx_nodes/main.cpp)
target_link_libraries(onnx_nodes_runner PRIVATE cortado cortado_internals)
cortado_add_python_test(onnx_nodes onnx_nodes/run.py --runner=$<TARGET_FILE:onnx_nodes_runner>)
cortado_add_python_test(project -m pytest -q project)

cortado_add_python_test(cli_gpu -m pytest -q -rs cli --cortado=${binary} "--flags=--gpu=0 --precision=fp32")
cortado_add_python_test(conformance_gpu conformance/run.py --binary=${binary} --jobs=4 -- --gpu=0 --precision=fp32)
cortado_add_python_test(troubles_gpu troubles/run.py --binary=${binary} --only=resume-* --only=signal-* --only=label-*
                        --only=solver-diverges -- --gpu=0)

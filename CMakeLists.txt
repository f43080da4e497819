cmake_minimum_required(VERSION 3.25)
project(Cortado VERSION 1.0.0 LANGUAGES C CXX)

option(CORTADO_CUDA "Build the CUDA module if a toolkit and cuDNN are found" ON)
option(CORTADO_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(CORTADO_FUZZ "Build the targets in tests/fuzz with libFuzzer; needs clang" OFF)
option(CORTADO_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)
include(Dependencies)

add_subdirectory(proto)
add_subdirectory(src)
add_subdirectory(tools)
if(CORTADO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

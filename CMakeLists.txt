cmake_minimum_required(VERSION 3.25)

file(STRINGS include/cortado/version.h version REGEX "^#define CORTADO_VERSION_")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/cortado/version.h)
project(Cortado VERSION ${version} DESCRIPTION "Trains neural nets that are described in Caffe's prototxt"
        LANGUAGES C CXX)

option(CORTADO_CUDA "Build the CUDA module if a toolkit and cuDNN are found" ON)
option(CORTADO_NCCL "Build the NCCL module if the CUDA module is built and NCCL is found" ON)
option(CORTADO_MPI "Build the MPI module if an MPI is found" ON)
option(CORTADO_REQUIRE_CUDA "Fail if the CUDA module cannot be built" OFF)
option(CORTADO_ALL_CARDS "Where no card is visible, compile for all cards, and not just for Hopper and later" ON)
option(CORTADO_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(CORTADO_FUZZ "Build the targets in tests/fuzz with libFuzzer; needs clang" OFF)
option(CORTADO_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)
include(Dependencies)
include(OptionalParts)

add_subdirectory(proto)
add_subdirectory(src)
add_subdirectory(tools)
if(CORTADO_REQUIRE_CUDA AND NOT TARGET cortado_cuda)
  message(FATAL_ERROR "This build needs a CUDA Toolkit 12 or later with cuDNN 9. "
                      "To do without GPUs, add -DCORTADO_REQUIRE_CUDA=OFF.")
endif()

include(Install)
if(PROJECT_IS_TOP_LEVEL)
  include(Package)
endif()

if(CORTADO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

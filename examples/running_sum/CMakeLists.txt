cmake_minimum_required(VERSION 3.25)
project(RunningSum LANGUAGES CXX)

find_package(Cortado 1.0 REQUIRED)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  # Debian 12's CMake 3.25.1 is one patch too old to know this flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
else()
  message(STATUS "No nvcc was found: building the host function only")
  set_source_files_properties(running_sum.cu PROPERTIES LANGUAGE CXX)
endif()

add_library(running_sum MODULE running_sum.cu)
target_link_libraries(running_sum PRIVATE Cortado::cortado)

cmake_minimum_required(VERSION 3.25)
project(Swish LANGUAGES CXX)

find_package(Cortado 1.1 REQUIRED)
add_library(swish MODULE swish.cpp)
target_link_libraries(swish PRIVATE Cortado::cortado)

cmake_minimum_required(VERSION 3.25)
project(Embedding LANGUAGES CXX)

find_package(Cortado 1.0 REQUIRED)
add_executable(rings rings.cpp)
target_link_libraries(rings PRIVATE Cortado::cortado)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(cortado_tool ${sources})
set_target_properties(cortado_tool PROPERTIES OUTPUT_NAME cortado)
target_link_libraries(cortado_tool PRIVATE cortado cortado_internals)

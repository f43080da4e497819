file(GLOB schemas CONFIGURE_DEPENDS *.proto)
add_library(cortado_proto OBJECT)
foreach(schema ${schemas})
  get_filename_component(name ${schema} NAME_WE)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.h)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR} -I${CMAKE_CURRENT_SOURCE_DIR} ${schema}
    DEPENDS ${schema})
  target_sources(cortado_proto PRIVATE ${generated})
endforeach()
target_include_directories(cortado_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(cortado_proto PUBLIC protobuf::libprotobuf)
target_compile_options(cortado_proto PRIVATE -w)

file(GLOB schemas CONFIGURE_DEPENDS *.proto)

# Of ONNX only the schema is needed. It gets a package of its own, so that a program may link both Cortado and ONNX.
# Debian and Ubuntu have it with the headers, and conda-forge with the Python package.
set(python_folders ${CMAKE_PREFIX_PATH} $ENV{CONDA_PREFIX} $ENV{VIRTUAL_ENV} /usr)
list(TRANSFORM python_folders APPEND /lib/python3*/*-packages)
file(GLOB python_folders ${python_folders})
find_file(CORTADO_ONNX_SCHEMA onnx/onnx.proto REQUIRED PATHS ${python_folders}
          DOC "onnx.proto, from libonnx-dev or ONNX's Python package")
file(READ ${CORTADO_ONNX_SCHEMA} onnx_schema)
string(REPLACE "package onnx;" "package cortado_onnx;" onnx_schema "${onnx_schema}")
file(CONFIGURE OUTPUT onnx.proto CONTENT "${onnx_schema}" @ONLY)
list(APPEND schemas ${CMAKE_CURRENT_BINARY_DIR}/onnx.proto)

add_library(cortado_proto OBJECT)
foreach(schema ${schemas})
  get_filename_component(name ${schema} NAME_WE)
  get_filename_component(folder ${schema} DIRECTORY)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.h)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR} -I${folder} ${schema}
    DEPENDS ${schema})
  target_sources(cortado_proto PRIVATE ${generated})
endforeach()
target_include_directories(cortado_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(cortado_proto PUBLIC protobuf::libprotobuf)
target_compile_options(cortado_proto PRIVATE -w)

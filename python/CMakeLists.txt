# The caffe package. It is laid out in the build's python/ folder, as in Caffe, which goes on PYTHONPATH.
if(CORTADO_PYTHON AND NOT SKBUILD)
  set(Python_EXECUTABLE ${CORTADO_PYTHON})
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(NB_HAS_MTLS_GNU2 OFF CACHE INTERNAL "")  # clang's tools would not know that flag of g++
  find_package(nanobind 3 CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The caffe package needs Python's headers (python3-dev on Debian and Ubuntu) and nanobind 3.")
  endif()
  message(STATUS "The caffe package is left out: it needs Python 3.10 or later with its headers, and nanobind 3")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/caffe)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/caffe caffe/*.py caffe/*.pyi caffe/py.typed)
file(MAKE_DIRECTORY ${package}/proto)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/caffe/${module} ${package}/${module} SYMBOLIC)
endforeach()

set(schema ${PROJECT_SOURCE_DIR}/proto/caffe.proto)
configure_file(caffe_pb2.py.in ${package}/proto/caffe_pb2.py COPYONLY)
set(messages ${package}/proto/caffe.binpb)
set(outputs --descriptor_set_out=${messages})
if(Protobuf_VERSION VERSION_GREATER_EQUAL 3.20)
  list(APPEND messages ${package}/proto/caffe_pb2.pyi)
  list(APPEND outputs --pyi_out=${package}/proto)
endif()
add_custom_command(
  OUTPUT ${messages}
  COMMAND protobuf::protoc ${outputs} -I${PROJECT_SOURCE_DIR}/proto ${schema}
  DEPENDS ${schema})

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)  # for nanobind's own sources
nanobind_add_module(pycaffe NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK ${sources} ${messages})
set_target_properties(pycaffe PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                         COMPILE_WARNING_AS_ERROR ${CORTADO_WARNINGS_AS_ERRORS})
target_link_libraries(pycaffe PRIVATE cortado cortado_internals OpenMP::OpenMP_CXX)

# A wheel has the package beside the folder of the program. Any other installation has it beside the library.
include(GNUInstallDirs)
if(SKBUILD)
  set(destination caffe)
  set(to_library ../cortado/lib)
  install(FILES cortado/__init__.py cortado/__main__.py DESTINATION cortado)
else()
  set(destination ${CMAKE_INSTALL_LIBDIR}/cortado/python/caffe)
  set(to_library ../../..)
endif()
set_target_properties(pycaffe PROPERTIES INSTALL_RPATH $ORIGIN/${to_library} INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS pycaffe LIBRARY DESTINATION ${destination})
install(DIRECTORY caffe/ DESTINATION ${destination} PATTERN __pycache__ EXCLUDE)
install(FILES ${messages} ${package}/proto/caffe_pb2.py DESTINATION ${destination}/proto)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(cortado_tool ${sources})
set_target_properties(cortado_tool PROPERTIES OUTPUT_NAME cortado)
target_include_directories(cortado_tool PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cortado_tool PRIVATE cortado cortado_internals)
add_dependencies(cortado_tool cortado_rank_modules)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS CORTADO_VERSION="${PROJECT_VERSION}")

# Caffe's programs, where scripts look for them in its build folder. The binary goes by the name that it is called by.
set(CORTADO_CAFFE_PROGRAMS
    tools/caffe tools/compute_image_mean tools/convert_annoset tools/convert_imageset tools/create_label_map
    tools/get_image_size tools/extract_features tools/upgrade_net_proto_binary
    tools/upgrade_net_proto_text tools/upgrade_solver_proto_text examples/cifar10/convert_cifar_data
    examples/cpp_classification/classification examples/mnist/convert_mnist_data)
set(CORTADO_CAFFE_PROGRAMS ${CORTADO_CAFFE_PROGRAMS} PARENT_SCOPE)
foreach(program ${CORTADO_CAFFE_PROGRAMS})
  get_filename_component(name ${program} NAME)
  get_filename_component(folder ${PROJECT_BINARY_DIR}/${program} DIRECTORY)
  file(RELATIVE_PATH binary ${folder} ${CMAKE_CURRENT_BINARY_DIR}/cortado)
  file(MAKE_DIRECTORY ${folder})
  foreach(suffix "" .bin)
    file(CREATE_LINK ${binary} ${folder}/${name}${suffix} SYMBOLIC)
    file(CREATE_LINK cortado ${CMAKE_CURRENT_BINARY_DIR}/${name}${suffix} SYMBOLIC)
  endforeach()
endforeach()

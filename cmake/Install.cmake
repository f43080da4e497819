# What `cmake --install` writes, and the names under which other projects see the targets.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(Cortado::cortado ALIAS cortado)
add_executable(Cortado::tool ALIAS cortado_tool)
set_target_properties(cortado_tool PROPERTIES EXPORT_NAME tool)

# The libraries under `folder`, which libcortado loads at run time from its own folder.
function(cortado_find_modules folder result)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(SHARED|MODULE)_LIBRARY$" AND NOT target STREQUAL cortado)
      list(APPEND ${result} ${target})
    endif()
  endforeach()
  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder ${subfolders})
    cortado_find_modules(${subfolder} ${result})
  endforeach()
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()
set(cortado_modules "")
cortado_find_modules(${PROJECT_SOURCE_DIR}/src cortado_modules)

# Relative paths, so that an installation can be moved.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET cortado_tool APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_property(TARGET cortado ${cortado_modules} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
set_target_properties(cortado cortado_tool ${cortado_modules} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# A wheel has only what runs. It cannot hold links, so its library has no version in its name.
if(SKBUILD)
  # Where the packages of the extra `cuda` put NVIDIA's libraries.
  foreach(package cu13 cudnn nccl)
    set_property(TARGET ${cortado_modules} APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../nvidia/${package}/lib)
  endforeach()
  install(TARGETS cortado cortado_tool ${cortado_modules} RUNTIME DESTINATION cortado/bin LIBRARY DESTINATION cortado/lib)
  return()
endif()

# Source keeps working in later releases; binaries do so within one MAJOR.MINOR.
set_target_properties(cortado PROPERTIES VERSION ${PROJECT_VERSION}
                                         SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
install(TARGETS cortado cortado_tool EXPORT Cortado INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(cortado_modules)
  install(TARGETS ${cortado_modules} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/cortado TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Cortado)
install(EXPORT Cortado NAMESPACE Cortado:: FILE CortadoTargets.cmake DESTINATION ${package_folder})
configure_file(cmake/CortadoConfig.cmake.in package/CortadoConfig.cmake @ONLY)
write_basic_package_version_file(package/CortadoConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/CortadoConfig.cmake ${PROJECT_BINARY_DIR}/package/CortadoConfigVersion.cmake
        DESTINATION ${package_folder})

# Caffe's program names stay off the PATH, where they would collide with those of an installed Caffe.
file(RELATIVE_PATH link_target ${CMAKE_INSTALL_FULL_LIBEXECDIR}/cortado ${CMAKE_INSTALL_FULL_BINDIR}/cortado)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/package/links)
foreach(program ${CORTADO_CAFFE_PROGRAMS})
  get_filename_component(name ${program} NAME)
  foreach(suffix "" .bin)
    file(CREATE_LINK ${link_target} ${PROJECT_BINARY_DIR}/package/links/${name}${suffix} SYMBOLIC)
  endforeach()
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/links/ DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/cortado)

install(FILES tools/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME cortado)
install(DIRECTORY models examples DESTINATION ${CMAKE_INSTALL_DATADIR}/cortado USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE PATTERN build EXCLUDE)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/cortado)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/cortado RENAME copyright)

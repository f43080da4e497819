# The pages' scripts and style go into the library as string literals.
file(GLOB page_files CONFIGURE_DEPENDS pages/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
foreach(file ${page_files})
  get_filename_component(name ${file} NAME)
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
endforeach()

# The .deb, which `cpack` makes in a build folder.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME cortado)
set(CPACK_PACKAGE_CONTACT "The Cortado authors" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION
    "Cortado runs Caffe's nets, solvers and models on the CPU and on NVIDIA's GPUs.
This package has the program, the library and its headers, and ready nets.
For a GPU, install NVIDIA's driver, CUDA's libraries and cuDNN 9 as well.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libfmt-dev)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, cmake, g++")

set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/package/PackageDepends.cmake)
file(GENERATE OUTPUT ${CPACK_PROJECT_CONFIG_FILE} INPUT ${CMAKE_CURRENT_LIST_DIR}/PackageDepends.cmake.in)
include(CPack)

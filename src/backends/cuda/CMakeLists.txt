# libcortado_cuda.so, which libcortado loads at run time. It is left out where the toolkit or cuDNN is missing.
find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS}
            PATH_SUFFIXES include)
  find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_LIBRARY_DIR}
               PATH_SUFFIXES lib lib64)
endif()
cortado_check_cuda(obstacle)
if(obstacle)
  message(STATUS "Building for the CPU only: ${obstacle}")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
endif()
# The choice is not cached, so that it follows the machine's cards.
if(NOT CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  include(CudaArchitectures)
  cortado_choose_architectures(CMAKE_CUDA_ARCHITECTURES ${CMAKE_CUDA_COMPILER})
  message(STATUS "Compiling for the CUDA architectures ${CMAKE_CUDA_ARCHITECTURES}")
endif()
enable_language(CUDA)
# Debian 12's CMake 3.25.1 is one patch too old to know this flag.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# Some kernels are compiled at run time. Their files become one string literal, NAME.inc.
function(embed_kernel_text name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(joined "")
  foreach(file ${ARGN})
    file(READ ${file} text)
    string(APPEND joined "${text}")
  endforeach()
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"kernel(@joined@)kernel\"" @ONLY)
endfunction()
embed_kernel_text(map_prelude ${PROJECT_SOURCE_DIR}/src/kernels/pointwise.h map_prelude.cuh)
embed_kernel_text(epilogue_prelude epilogue_layout.h epilogue.cuh)
embed_kernel_text(hopper_depthwise hopper/depthwise_arguments.h hopper/depthwise.cuh)
embed_kernel_text(hopper_outer_products hopper/outer_products_arguments.h hopper/outer_products.cuh)
embed_kernel_text(hopper_product hopper/product_arguments.h hopper/product.cuh)
embed_kernel_text(hopper_prelude hopper/arguments.h hopper/indices.cuh hopper/instructions.cuh)
embed_kernel_text(hopper_convolution hopper/stack.cuh hopper/convolution.cuh)
embed_kernel_text(hopper_weight_gradient hopper/stack.cuh hopper/weight_gradient.cuh)
embed_kernel_text(depthwise depthwise/arguments.h depthwise/kernels.cuh)
embed_kernel_text(recurrent_cells ${PROJECT_SOURCE_DIR}/src/kernels/recurrence.h recurrent/cells.cuh)
embed_kernel_text(recurrent_persistent recurrent/persistent.cuh)
embed_kernel_text(recurrent_stepwise recurrent/stepwise.cuh)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
add_library(cortado_cuda SHARED ${sources})
set_target_properties(cortado_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Shared)
target_compile_options(cortado_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
target_include_directories(cortado_cuda SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS}
                                               PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cortado_cuda PRIVATE cortado cortado_internals ${CUDNN_LIBRARY} CUDA::cudart CUDA::cublasLt
                                           CUDA::nvrtc ${CMAKE_DL_LIBS})

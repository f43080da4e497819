# libcortado_mpi.so and libcortado_nccl.so, which libcortado loads at run time. Each is left out where its library is
# missing.
add_custom_target(cortado_rank_modules)

function(cortado_add_rank_module name)
  add_library(cortado_${name} SHARED ${name}.cpp)
  target_link_libraries(cortado_${name} PRIVATE cortado cortado_internals ${ARGN})
  add_dependencies(cortado_rank_modules cortado_${name})
endfunction()

if(CORTADO_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(MPI_C_FOUND)
  cortado_add_rank_module(mpi MPI::MPI_C)
  target_compile_definitions(cortado_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
else()
  message(STATUS "Building without MPI: train cannot run under mpirun")
endif()

if(CORTADO_NCCL AND TARGET cortado_cuda)
  find_package(CUDAToolkit QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR}
               PATH_SUFFIXES lib lib64)
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    cortado_add_rank_module(nccl ${NCCL_LIBRARY} CUDA::cudart)
    target_include_directories(cortado_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  else()
    message(STATUS "Building without NCCL: train cannot take --gpu=0,1")
  endif()
endif()

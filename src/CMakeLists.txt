# What the project's own code compiles against; plug-ins see only include/.
add_library(cortado_internals INTERFACE)
target_include_directories(cortado_internals INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(cortado_internals SYSTEM INTERFACE ${PROJECT_BINARY_DIR})
target_link_libraries(cortado_internals INTERFACE fmt::fmt deps::glog deps::gflags protobuf::libprotobuf
                                                  nlohmann_json::nlohmann_json Threads::Threads)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/backends/cuda/|/ranks/modules/")
file(GLOB_RECURSE hot_sources CONFIGURE_DEPENDS backends/cpu/*.cpp data/*.cpp deploy/net_input.cpp memory/placement.cpp)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS "${CORTADO_HOT_FLAGS}")
set_property(SOURCE backends/cpu/map_chains.cpp APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)

add_library(cortado SHARED ${sources} $<TARGET_OBJECTS:cortado_proto>)
add_dependencies(cortado cortado_proto)
if(CORTADO_PRECOMPILE)
  target_precompile_headers(cortado PRIVATE ${CORTADO_COMMON_HEADERS})
  set_source_files_properties(${hot_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endif()
target_include_directories(cortado PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(cortado PUBLIC cxx_std_20)
target_link_libraries(cortado
  PUBLIC fmt::fmt
  PRIVATE cortado_internals deps::lmdb deps::leveldb deps::dnnl hdf5::hdf5 hdf5::hdf5_hl JPEG::JPEG PNG::PNG ZLIB::ZLIB
          deps::tiff deps::webp deps::pugixml OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

if(CORTADO_CUDA)
  add_subdirectory(backends/cuda)
endif()
add_subdirectory(ranks/modules)
include(CudaBuildFacts)
cortado_write_cuda_build_facts()
add_subdirectory(report)

# cortado/error.h takes fmt::format from fmt/core.h, which has it only on request in current releases.
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  target_compile_definitions(cortado PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()

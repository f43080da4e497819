# The libraries that every build needs. CUDA is looked for in src/backends/cuda.
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C HL)

# Protobuf 22 and later need their own package file, which brings Abseil; Debian ships none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()

# For libraries whose package files are missing, or ask for more than is needed.
function(cortado_find_library target header library)
  find_path(${library}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${library}_LIBRARY ${library} REQUIRED)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${${library}_LIBRARY}
                                             INTERFACE_INCLUDE_DIRECTORIES ${${library}_INCLUDE_DIR})
endfunction()
cortado_find_library(deps::glog glog/logging.h glog)
cortado_find_library(deps::gflags gflags/gflags.h gflags)
cortado_find_library(deps::lmdb lmdb.h lmdb)
cortado_find_library(deps::leveldb leveldb/db.h leveldb)
cortado_find_library(deps::tiff tiffio.h tiff)
cortado_find_library(deps::webp webp/decode.h webp)
cortado_find_library(deps::pugixml pugixml.hpp pugixml)
cortado_find_library(deps::dnnl dnnl.hpp dnnl)
target_compile_definitions(deps::glog INTERFACE GLOG_USE_GLOG_EXPORT)

# Language level, warnings and build speed, for every target of the project.
if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Most of the code runs once, to set a job up, so it is compiled for a short build. Folders with loops that matter
# raise the level with CORTADO_HOT_FLAGS.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
set(CORTADO_HOT_FLAGS $<$<CONFIG:Release>:-O3> -fno-math-errno -fno-trapping-math)

# Without optimisation, reading these takes most of a file's time.
set(CORTADO_COMMON_HEADERS <algorithm> <filesystem> <functional> <map> <memory> <optional> <set> <span> <string>
    <variant> <vector> <fmt/format.h> <glog/logging.h> <proto/caffe.pb.h>)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-fno-semantic-interposition>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It suspects every reference that comes from a temporary, such as a Value's shape, which its Builder holds.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)
endif()
if(CORTADO_WARNINGS_AS_ERRORS)
  set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CORTADO_PRECOMPILE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold CORTADO_HAVE_MOLD)
if(CORTADO_HAVE_MOLD)
  add_link_options($<HOST_LINK:-fuse-ld=mold>)
endif()

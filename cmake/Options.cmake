# ./dev uses the build type Quick, which compiles much sooner than Release. A run spends its time in LibTorch and in a
# few loops that ask for -O3 themselves.
set(CMAKE_CXX_FLAGS_QUICK -O1)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Quick, Debug or another of CMake's build types" FORCE)
endif()
# Random weights and inputs must be the same bits on every machine, with or without fused multiply-add.
add_compile_options(-ffp-contract=off)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(LOCKSTEP_WERROR)
  add_compile_options(-Werror)
endif()

# These settings let ccache work with precompiled headers, and share objects between checkouts.
find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "${CCACHE_PROGRAM}")
  add_compile_options(-fpch-preprocess)
endif()
if(LOCKSTEP_KEEP_WARNINGS)
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER "${PROJECT_SOURCE_DIR}/scripts/keep-warnings.sh")
endif()

set(LOCKSTEP_COMMON_HEADERS <algorithm> <chrono> <filesystem> <fstream> <functional> <map> <memory> <optional>
    <set> <span> <string> <variant> <vector> <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp>)

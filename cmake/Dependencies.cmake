find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(LibTorch 2.7 REQUIRED)

find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp) # 0.7 exports its target without the namespace.
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
add_library(xxHash::xxhash UNKNOWN IMPORTED)
set_target_properties(xxHash::xxhash PROPERTIES
  IMPORTED_LOCATION "${XXHASH_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${XXHASH_INCLUDE_DIR}")

find_package(MPI REQUIRED COMPONENTS C)
# Under another MPI's launcher every rank believes that it is alone, so prefer the one beside the compiler
# wrapper (mpicc.openmpi has mpirun.openmpi) to the first on PATH.
if(NOT LOCKSTEP_MPIEXEC)
  string(REGEX REPLACE "/mpicc([^/]*)$" "/mpirun\\1" sibling "${MPI_C_COMPILER}")
  if(NOT sibling STREQUAL MPI_C_COMPILER AND EXISTS "${sibling}")
    set(LOCKSTEP_MPIEXEC "${sibling}")
  elseif(MPIEXEC_EXECUTABLE)
    set(LOCKSTEP_MPIEXEC "${MPIEXEC_EXECUTABLE}")
  endif()
endif()

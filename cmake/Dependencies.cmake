find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
if(LOCKSTEP_LIBTORCH STREQUAL "AUTO")
  find_package(LibTorch 2.7)
elseif(LOCKSTEP_LIBTORCH)
  find_package(LibTorch 2.7 REQUIRED)
endif()

find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp) # 0.7 exports its target without the namespace.
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

# Debian's packages of these have no usable CMake files.
function(import_c_library target header name)
  string(TOUPPER ${name} prefix)
  find_path(${prefix}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${prefix}_LIBRARY ${name} REQUIRED)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${${prefix}_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${${prefix}_INCLUDE_DIR}")
endfunction()
import_c_library(xxHash::xxhash xxhash.h xxhash)
import_c_library(LibZip::zip zip.h zip)
import_c_library(Utf8proc::utf8proc utf8proc.h utf8proc)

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

# Finds the CUDA runtime and NCCL, as Cuda::runtime and Cuda::nccl. Kernels are compiled at run time, without nvcc.
set(LOCKSTEP_CUDA AUTO CACHE STRING "Build for GPUs: ON, OFF, or AUTO for where the CUDA toolkit is found")
set(LOCKSTEP_NCCL AUTO CACHE STRING "Use NCCL: ON, OFF, or AUTO for where it is found")

# A process loads one library of each name, so those that a CUDA LibTorch brings come first: it may not start
# with older ones. They lie beside it, or in a wheel's sibling packages.
set(torch_brings "")
if(LibTorch_CUDA_LIBRARY)
  get_filename_component(torch_lib_dir "${LibTorch_CUDA_LIBRARY}" DIRECTORY)
  get_filename_component(site_packages "${torch_lib_dir}/../.." ABSOLUTE)
  file(GLOB torch_brings "${site_packages}/nvidia/*/lib")
  list(PREPEND torch_brings "${torch_lib_dir}")
endif()
set(roots ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)
set(targets targets/${CMAKE_SYSTEM_PROCESSOR}-linux targets/sbsa-linux)

# Defines `target`, if its header and library were both found.
function(import_gpu_library target include_dir library)
  if(NOT include_dir OR NOT library)
    return()
  endif()
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${library}" INTERFACE_INCLUDE_DIRECTORIES "${include_dir}")
  get_filename_component(folder "${library}" DIRECTORY)
  if(folder IN_LIST torch_brings)
    # Unlike RUNPATH, RPATH beats a cluster module's LD_LIBRARY_PATH, as it does in LibTorch itself.
    target_link_options(${target} INTERFACE LINKER:--disable-new-dtags)
  endif()
endfunction()

if(LOCKSTEP_CUDA)
  list(TRANSFORM targets APPEND /include OUTPUT_VARIABLE suffixes)
  # cuda_runtime_api.h includes this header, which a wheel's copy of the runtime lacks.
  find_path(CUDART_INCLUDE_DIR crt/host_defines.h HINTS ${roots} PATH_SUFFIXES include ${suffixes})
  if(EXISTS "${CUDART_INCLUDE_DIR}/cuda_runtime_api.h")
    file(STRINGS "${CUDART_INCLUDE_DIR}/cuda_runtime_api.h" version REGEX "^#define CUDART_VERSION ")
    string(REGEX REPLACE "[^0-9]*([0-9]+)[0-9][0-9][0-9].*" "\\1" major "${version}")
    find_library(CUDART_LIBRARY libcudart.so.${major} PATHS ${torch_brings} NO_DEFAULT_PATH)
    find_library(CUDART_LIBRARY libcudart.so.${major} HINTS "${CUDART_INCLUDE_DIR}/.." PATH_SUFFIXES lib64 lib)
    import_gpu_library(Cuda::runtime "${CUDART_INCLUDE_DIR}" "${CUDART_LIBRARY}")
  endif()
endif()

if(TARGET Cuda::runtime AND LOCKSTEP_NCCL)
  find_library(NCCL_LIBRARY libnccl.so.2 PATHS ${torch_brings} NO_DEFAULT_PATH)
  find_library(NCCL_LIBRARY libnccl.so.2 HINTS ${NCCL_ROOT} $ENV{NCCL_ROOT} $ENV{NCCL_HOME} ${roots}
               PATH_SUFFIXES lib64 lib)
  get_filename_component(nccl_lib_dir "${NCCL_LIBRARY}" DIRECTORY)
  find_path(NCCL_INCLUDE_DIR nccl.h PATHS "${nccl_lib_dir}/../include" NO_DEFAULT_PATH)
  find_path(NCCL_INCLUDE_DIR nccl.h)
  if(NCCL_INCLUDE_DIR)
    # Non-blocking communicators came with 2.14.
    file(STRINGS "${NCCL_INCLUDE_DIR}/nccl.h" non_blocking REGEX ncclCommInitRankConfig)
    if(non_blocking)
      # Its folder may hold another toolkit's headers too, so the compiler is shown this one alone.
      configure_file("${NCCL_INCLUDE_DIR}/nccl.h" nccl-include/nccl.h COPYONLY)
      import_gpu_library(Cuda::nccl "${CMAKE_CURRENT_BINARY_DIR}/nccl-include" "${NCCL_LIBRARY}")
    endif()
  endif()
endif()

if(LOCKSTEP_CUDA AND NOT LOCKSTEP_CUDA STREQUAL "AUTO" AND NOT TARGET Cuda::runtime)
  message(FATAL_ERROR "LOCKSTEP_CUDA is on, but no CUDA toolkit was found. Set CUDAToolkit_ROOT.")
elseif(LOCKSTEP_NCCL AND NOT LOCKSTEP_NCCL STREQUAL "AUTO" AND NOT TARGET Cuda::nccl)
  message(FATAL_ERROR "LOCKSTEP_NCCL is on, but CUDA and NCCL 2.14 or later were not both found. Set NCCL_ROOT.")
elseif(LOCKSTEP_CUDA AND LibTorch_CUDA_LIBRARY AND NOT TARGET Cuda::runtime)
  message(WARNING "LibTorch has CUDA, but no CUDA toolkit was found, so lockstep will run on the CPU only.")
endif()
foreach(part runtime nccl)
  set(location "not used")
  if(TARGET Cuda::${part})
    get_target_property(location Cuda::${part} IMPORTED_LOCATION)
  endif()
  message(STATUS "CUDA ${part}: ${location}")
endforeach()

# Finds LibTorch in a conda environment, an unpacked libtorch zip or a pip wheel, and defines LibTorch::LibTorch.
#
# PyTorch's own TorchConfig.cmake is not used: a CUDA build of it demands a matching CUDA toolkit, which
# calling ATen does not need.

# ../../lib serves a prefix of .../torch/share/cmake, which is what torch.utils.cmake_prefix_path gives.
find_library(LibTorch_CPU_LIBRARY torch_cpu PATH_SUFFIXES ../../lib torch/lib)
if(LibTorch_CPU_LIBRARY)
  # Everything else comes from the same installation.
  get_filename_component(torch_lib_dir "${LibTorch_CPU_LIBRARY}" DIRECTORY)
  find_library(LibTorch_C10_LIBRARY c10 PATHS "${torch_lib_dir}" NO_DEFAULT_PATH)
  find_library(LibTorch_LIBRARY torch PATHS "${torch_lib_dir}" NO_DEFAULT_PATH)
  find_library(LibTorch_CUDA_LIBRARY torch_cuda PATHS "${torch_lib_dir}" NO_DEFAULT_PATH)
  find_path(LibTorch_INCLUDE_DIR ATen/ATen.h
            PATHS "${torch_lib_dir}/../include" "${torch_lib_dir}/../../include" NO_DEFAULT_PATH)
endif()

foreach(header torch/headeronly/version.h torch/csrc/api/include/torch/version.h)
  if(NOT LibTorch_VERSION AND EXISTS "${LibTorch_INCLUDE_DIR}/${header}")
    file(STRINGS "${LibTorch_INCLUDE_DIR}/${header}" parts REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
    list(TRANSFORM parts REPLACE "[^0-9]" "")
    list(JOIN parts "." LibTorch_VERSION)
  endif()
endforeach()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_CPU_LIBRARY LibTorch_LIBRARY LibTorch_C10_LIBRARY LibTorch_INCLUDE_DIR
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Add a conda environment, a libtorch folder or site-packages/torch to CMAKE_PREFIX_PATH.")
if(NOT LibTorch_FOUND OR TARGET LibTorch::LibTorch)
  return()
endif()

# Wheels and zips carry their own fmt and protobuf headers, which would shadow the ones that we link.
# Show the compiler only PyTorch's folders.
set(torch_headers "${CMAKE_BINARY_DIR}/libtorch-include")
if(LibTorch_INCLUDE_DIR IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
  set(torch_headers "${LibTorch_INCLUDE_DIR}")
else()
  file(MAKE_DIRECTORY "${torch_headers}")
  foreach(folder ATen c10 caffe2 torch)
    file(CREATE_LINK "${LibTorch_INCLUDE_DIR}/${folder}" "${torch_headers}/${folder}" SYMBOLIC)
  endforeach()
endif()

add_library(LibTorch::LibTorch INTERFACE IMPORTED)
target_include_directories(LibTorch::LibTorch INTERFACE
  "${torch_headers}" "${torch_headers}/torch/csrc/api/include")
target_link_libraries(LibTorch::LibTorch INTERFACE "${LibTorch_CPU_LIBRARY}" "${LibTorch_C10_LIBRARY}")
# LibTorch is built with NDEBUG, and some of its classes have another layout without it.
target_compile_definitions(LibTorch::LibTorch INTERFACE NDEBUG)
# No symbol of this library is referenced. In a CUDA build it loads torch_cuda, which registers the CUDA kernels.
# Naming only this one lets a program run with either build of a release.
target_link_libraries(LibTorch::LibTorch INTERFACE
  -Wl,--push-state,--no-as-needed "${LibTorch_LIBRARY}" -Wl,--pop-state)
if(LibTorch_CUDA_LIBRARY)
  # A login node has no driver library.
  target_link_options(LibTorch::LibTorch INTERFACE LINKER:--allow-shlib-undefined)
endif()

# This library needs no LibTorch. Its users link the CUDA runtime and NCCL through lockstep_gpu, so that a
# test can replace both with stand-ins.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(no_)?(cuda|nccl)[^/]*$")

add_library(lockstep_comm STATIC ${sources})
# Before glibc 2.34, shm_open is in librt.
target_link_libraries(lockstep_comm PUBLIC lockstep_base MPI::MPI_C PRIVATE ${CMAKE_DL_LIBS} rt)
target_include_directories(lockstep_comm PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/..>)
target_compile_definitions(lockstep_comm PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
# The CUDA and NCCL sources are added after this, so that tests can replace them one by one.
compile_by_folder(lockstep_comm)
add_library(lockstep_gpu INTERFACE)

function(use_library target)
  target_sources(lockstep_comm PRIVATE ${ARGN})
  # NCCL's header goes first: the toolkit's folder may hold another version of it.
  target_include_directories(lockstep_comm SYSTEM BEFORE PRIVATE
                             $<TARGET_PROPERTY:${target},INTERFACE_INCLUDE_DIRECTORIES>)
  if(NOT SKBUILD)
    target_link_libraries(lockstep_gpu INTERFACE $<LINK_ONLY:${target}>)
  endif()
endfunction()

if(TARGET Cuda::nccl)
  add_library(lockstep_cuda_from_torch STATIC cuda_from_torch.cpp)
  target_include_directories(lockstep_cuda_from_torch SYSTEM PRIVATE
    $<TARGET_PROPERTY:Cuda::nccl,INTERFACE_INCLUDE_DIRECTORIES> ${CUDART_INCLUDE_DIR})
  # If the program exported these functions, LibTorch would call them too.
  target_link_options(lockstep_cuda_from_torch INTERFACE LINKER:--exclude-libs,liblockstep_cuda_from_torch.a)
  if(SKBUILD)
    target_link_libraries(lockstep_comm PRIVATE lockstep_cuda_from_torch)
  endif()
endif()

if(TARGET Cuda::nccl OR (TARGET Cuda::runtime AND NOT SKBUILD))
  use_library(Cuda::runtime cuda.cpp)
else()
  target_sources(lockstep_comm PRIVATE no_cuda.cpp)
endif()
if(TARGET Cuda::nccl)
  use_library(Cuda::nccl nccl_channel.cpp nccl_communicator.cpp)
else()
  target_sources(lockstep_comm PRIVATE no_nccl.cpp)
endif()

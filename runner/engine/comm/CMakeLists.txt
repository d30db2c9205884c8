# This library needs no LibTorch. Its users link the CUDA runtime and NCCL through lockstep_gpu, so that a
# test can replace both with stand-ins.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(no_)?(cuda|nccl)[^/]*$")

add_library(lockstep_comm STATIC ${sources})
target_link_libraries(lockstep_comm PUBLIC lockstep_base MPI::MPI_C)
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
  target_link_libraries(lockstep_gpu INTERFACE $<LINK_ONLY:${target}>)
endfunction()

if(TARGET Cuda::runtime)
  use_library(Cuda::runtime cuda.cpp)
else()
  target_sources(lockstep_comm PRIVATE no_cuda.cpp)
endif()
if(TARGET Cuda::nccl)
  use_library(Cuda::nccl nccl_channel.cpp nccl_communicator.cpp)
else()
  target_sources(lockstep_comm PRIVATE no_nccl.cpp)
endif()

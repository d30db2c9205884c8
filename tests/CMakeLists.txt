find_package(GTest REQUIRED)

add_library(lockstep_testing INTERFACE)
target_include_directories(lockstep_testing INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(lockstep_testing INTERFACE GTest::gmock GTest::gtest)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
file(GLOB parallel_sources CONFIGURE_DEPENDS parallel/*.cpp)

# Only the sources that name LOCKSTEP_SOURCE_DIR get it: a path on the command line keeps checkouts from
# sharing the object through ccache.
foreach(source IN LISTS unit_sources parallel_sources)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(STRINGS ${source} uses REGEX LOCKSTEP_SOURCE_DIR)
  if(uses)
    set_property(SOURCE ${source} PROPERTY COMPILE_DEFINITIONS LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  endif()
endforeach()

add_executable(unit-tests ${unit_sources})
target_link_libraries(unit-tests PRIVATE lockstep_host lockstep_families lockstep_testing GTest::gtest_main
                                         HDF5::HDF5 xxHash::xxhash ZLIB::ZLIB)
target_compile_options(unit-tests PRIVATE -O0)
target_precompile_headers(unit-tests PRIVATE ${LOCKSTEP_COMMON_HEADERS} <gmock/gmock.h> <gtest/gtest.h>)
compile_by_folder(unit-tests)
add_test(NAME unit COMMAND unit-tests)
set_tests_properties(unit PROPERTIES TIMEOUT 600)

add_subdirectory(fuzz)

if(NOT TARGET lockstep_builtin)
  return()
endif()

# The system tests build these against an installed tree. Here they are never built, but give the linter its commands.
file(GLOB user_sources CONFIGURE_DEPENDS ../examples/own-family/*.cpp released_api/*.cpp)
add_library(user_programs OBJECT EXCLUDE_FROM_ALL ${user_sources})
target_link_libraries(user_programs PRIVATE lockstep_builtin)
target_include_directories(user_programs PRIVATE ${LOCKSTEP_FORWARDING_HEADERS} ${LOCKSTEP_HEADERS_WITH_OLD_NAMES})

add_library(parallel_objects OBJECT ${parallel_sources})
target_link_libraries(parallel_objects PUBLIC lockstep_builtin lockstep_testing)
target_compile_options(parallel_objects PUBLIC -O0)
target_precompile_headers(parallel_objects PRIVATE
                          ${LOCKSTEP_COMMON_HEADERS} <ATen/ATen.h> <gmock/gmock.h> <gtest/gtest.h>)
compile_by_folder(parallel_objects)

# Builds the parallel tests and any further sources as `name`-tests, and runs those that `filter` matches.
function(add_parallel_test name filter)
  add_executable(${name}-tests ${ARGN})
  target_link_libraries(${name}-tests PRIVATE parallel_objects)
  add_test(NAME ${name} COMMAND ${LOCKSTEP_MPIEXEC} -n 4 $<TARGET_FILE:${name}-tests> --gtest_filter=${filter})
  # Four ranks on any machine, also as root in a container. Open MPI 4 and 5 spell oversubscription differently.
  set(open_mpi_settings
      OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
      OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${open_mpi_settings}" TIMEOUT 600)
endfunction()

add_parallel_test(parallel *)

# What a build without the toolkit compiles. These sources take the place of the library's own.
add_parallel_test(no-toolkit Devices.* ../runner/engine/comm/no_cuda.cpp ../runner/engine/comm/no_nccl.cpp)

# Builds lib/stand-ins/libNAME.so, which a system test makes the ranks load.
function(add_stand_in_library name source)
  add_library(stand-in-${name} SHARED stand_in/libraries/${source})
  target_link_libraries(stand-in-${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(stand-in-${name} PROPERTIES
                        OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/stand-ins)
  add_dependencies(lockstep-rank stand-in-${name})
endfunction()
add_stand_in_library(failing-linear failing_linear.cpp)

if(TARGET Cuda::nccl)
  add_stand_in_library(cuda driver.cpp)
  target_include_directories(stand-in-cuda SYSTEM PRIVATE ${CUDART_INCLUDE_DIR})
  set_target_properties(stand-in-cuda PROPERTIES SOVERSION 1)

  file(GLOB stand_in_sources CONFIGURE_DEPENDS stand_in/*.cpp)
  add_parallel_test(stand-in StandIn.*:*/staged:*/nccl ${stand_in_sources})
  target_link_libraries(stand-in-tests PRIVATE Cuda::nccl Cuda::runtime stand-in-cuda)
  target_precompile_headers(stand-in-tests REUSE_FROM parallel_objects)
  # A CUDA LibTorch in the same process must go on calling the real libraries.
  target_link_options(stand-in-tests PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/stand_in/hidden.map)
  # The linker allows that only while it keeps those libraries, which it would drop as unused.
  target_link_options(stand-in-tests PRIVATE LINKER:--no-as-needed)
  set_tests_properties(stand-in PROPERTIES FAIL_REGULAR_EXPRESSION SKIPPED)
endif()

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
target_link_libraries(unit-tests PRIVATE lockstep_host lockstep_testing GTest::gtest_main HDF5::HDF5)
target_compile_options(unit-tests PRIVATE -O0)
target_precompile_headers(unit-tests PRIVATE ${LOCKSTEP_COMMON_HEADERS} <gmock/gmock.h> <gtest/gtest.h>)
compile_by_folder(unit-tests)
add_test(NAME unit COMMAND unit-tests)
set_tests_properties(unit PROPERTIES TIMEOUT 600)

if(parallel_sources)
  add_executable(parallel-tests ${parallel_sources})
  target_link_libraries(parallel-tests PRIVATE lockstep_engine lockstep_testing)
  target_compile_options(parallel-tests PRIVATE -O0)
  target_precompile_headers(parallel-tests PRIVATE
                            ${LOCKSTEP_COMMON_HEADERS} <ATen/ATen.h> <gmock/gmock.h> <gtest/gtest.h>)
  add_test(NAME parallel COMMAND ${LOCKSTEP_MPIEXEC} -n 4 $<TARGET_FILE:parallel-tests>)
  # Four ranks on any machine, also as root in a container. Open MPI 4 and 5 spell oversubscription differently.
  set(open_mpi_settings
      OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
      OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
  set_tests_properties(parallel PROPERTIES ENVIRONMENT "${open_mpi_settings}" TIMEOUT 600)
endif()

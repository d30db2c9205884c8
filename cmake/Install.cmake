# The installed tree. Its parts find each other by relative paths, so it can be moved.
set(LOCKSTEP_ENVIRONMENT "" CACHE PATH
    "The conda or virtual environment that holds the dependencies, for lockstep-setup to copy")

# lockstep-setup makes its copy in lib/lockstep/env, so each library is looked for there first.
set(copied "")
set(original "")
foreach(library "${LOCKSTEP_ENVIRONMENT}/lib/any" "${LibTorch_CPU_LIBRARY}" "${CUDART_LIBRARY}" "${NCCL_LIBRARY}")
  cmake_path(GET library PARENT_PATH folder)
  cmake_path(IS_PREFIX LOCKSTEP_ENVIRONMENT "${folder}" NORMALIZE is_inside)
  if(LOCKSTEP_ENVIRONMENT AND is_inside)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${LOCKSTEP_ENVIRONMENT}" OUTPUT_VARIABLE within)
    list(APPEND copied "$ORIGIN/../lib/lockstep/env/${within}")
    # CMake leaves out a folder that is inside the checkout.
    list(APPEND original "${folder}")
  endif()
endforeach()
set(search_path ${copied} ${original})
list(REMOVE_DUPLICATES search_path)
set_target_properties(lockstep lockstep-rank PROPERTIES INSTALL_RPATH "${search_path}" INSTALL_RPATH_USE_LINK_PATH ON)
if(LOCKSTEP_ENVIRONMENT)
  # Otherwise CMake makes room for that path with empty entries, and each of those means the working folder.
  set_target_properties(lockstep lockstep-rank PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
endif()
if(LOCKSTEP_ENVIRONMENT AND EXISTS "${LOCKSTEP_ENVIRONMENT}/conda-meta")
  # Its mpicc would put the original in front of the copy.
  get_target_property(mpi_options MPI::MPI_C INTERFACE_LINK_OPTIONS)
  if(mpi_options)
    string(REPLACE "-Wl$<COMMA>-rpath -Wl$<COMMA>${LOCKSTEP_ENVIRONMENT}/lib" "" mpi_options "${mpi_options}")
    set_property(TARGET MPI::MPI_C PROPERTY INTERFACE_LINK_OPTIONS "${mpi_options}")
  endif()
endif()

install(TARGETS lockstep lockstep-rank RUNTIME DESTINATION bin)
install(PROGRAMS scripts/lockstep-setup DESTINATION bin)
install(DIRECTORY schemas cases examples DESTINATION share/lockstep
        PATTERN __pycache__ EXCLUDE PATTERN build EXCLUDE PATTERN results EXCLUDE)
install(FILES README.md CONTRIBUTING.md DESTINATION share/lockstep)
install(DIRECTORY docs DESTINATION share/lockstep)
configure_file(cmake/InstallGenerated.cmake.in InstallGenerated.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/InstallGenerated.cmake)

# The CMake package, for families of the user's own.
foreach(program lockstep lockstep-rank)
  install(FILES "$<FILTER:$<TARGET_OBJECTS:${program}>,INCLUDE,main[.]cpp[.]o>" DESTINATION lib/lockstep
          RENAME ${program}-main.o)
endforeach()
foreach(part runtime nccl)
  set(has_${part} OFF)
  if(TARGET Cuda::${part})
    set(has_${part} ON)
  endif()
endforeach()
include(CMakePackageConfigHelpers)
configure_file(cmake/lockstepConfig.cmake.in cmake-package/lockstepConfig.cmake @ONLY)
write_basic_package_version_file(cmake-package/lockstepConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/cmake-package/ DESTINATION lib/cmake/lockstep)
install(FILES cmake/Cuda.cmake cmake/Dependencies.cmake cmake/FindLibTorch.cmake DESTINATION lib/cmake/lockstep)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)

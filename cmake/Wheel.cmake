# The programs in a wheel. python/lockstep_runner starts them, and finds MPI and torch for them.

set(targets lockstep lockstep-rank)
install(TARGETS ${targets} RUNTIME DESTINATION lockstep_runner/bin)
if(TARGET lockstep-builtin)
  list(APPEND targets lockstep-builtin)
  install(TARGETS lockstep-builtin LIBRARY DESTINATION lockstep_runner/lib/lockstep)
endif()

if(NOT LOCKSTEP_PORTABLE)
  set_target_properties(${targets} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
file(WRITE ${PROJECT_BINARY_DIR}/built-with.txt "${wheel_torch_version}\n${LOCKSTEP_MPIEXEC}\n")
install(FILES ${PROJECT_BINARY_DIR}/built-with.txt DESTINATION lockstep_runner)

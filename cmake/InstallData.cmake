# What every kind of installation has under share/. pip puts a wheel's data into the environment's share/.
set(share_folder share)
if(SKBUILD)
  set(share_folder "${SKBUILD_DATA_DIR}/share")
endif()
install(DIRECTORY schemas cases examples docs DESTINATION "${share_folder}/lockstep"
        PATTERN __pycache__ EXCLUDE PATTERN build EXCLUDE PATTERN results EXCLUDE)
install(FILES README.md CONTRIBUTING.md DESTINATION "${share_folder}/lockstep")
configure_file(cmake/InstallGenerated.cmake.in InstallGenerated.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/InstallGenerated.cmake)

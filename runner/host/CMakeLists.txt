file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_tier(host ${sources})
target_link_libraries(lockstep_host PUBLIC lockstep_check PRIVATE CLI11::CLI11 HDF5::HDF5 xxHash::xxhash ZLIB::ZLIB)
# CLI11 takes as long as a whole folder, so it is kept out of the one that changes most. Under -O0 the linker
# would pick its unoptimised std::string for the whole program.
compile_with(-O1 cli/command_line.cpp)
compile_by_folder(lockstep_host)

file(GLOB page_files CONFIGURE_DEPENDS report/page/*)
add_custom_command(OUTPUT generated/page_template.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/report/page -DOUTPUT=generated/page_template.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedPage.cmake
  DEPENDS ${page_files} ${PROJECT_SOURCE_DIR}/cmake/EmbedPage.cmake VERBATIM)
target_sources(lockstep_host PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated/page_template.cpp)

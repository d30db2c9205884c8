# lockstep_host needs neither LibTorch nor MPI, so the `lockstep` command starts at once.
file(GLOB host_sources CONFIGURE_DEPENDS
     cases/*.cpp cli/*.cpp compare/*.cpp core/*.cpp diagnose/*.cpp history/*.cpp html/*.cpp launch/*.cpp
     plan/*.cpp profile/*.cpp report/*.cpp store/*.cpp stress/*.cpp subjects/*.cpp
     models/*.cpp models/*/family.cpp models/*/starter.cpp)
file(GLOB engine_sources CONFIGURE_DEPENDS
     bridge/*.cpp execute/*.cpp layers/*.cpp faults/*.cpp meter/*.cpp rank/*.cpp
     models/arguments.cpp models/forwards.cpp models/*/model*.cpp)
list(FILTER host_sources EXCLUDE REGEX "/(main|forwards|arguments)\\.cpp$")
list(FILTER engine_sources EXCLUDE REGEX "/main\\.cpp$")

# A header instead of definitions, so that only the files that read these values depend on them.
configure_file(${PROJECT_SOURCE_DIR}/cmake/build_info.h.in generated/core/build_info.h @ONLY)

add_library(lockstep_host STATIC ${host_sources})
target_include_directories(lockstep_host PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(lockstep_host
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE yaml-cpp::yaml-cpp CLI11::CLI11 HDF5::HDF5 xxHash::xxhash ZLIB::ZLIB)
target_precompile_headers(lockstep_host PRIVATE ${LOCKSTEP_COMMON_HEADERS})
set_source_files_properties(core/array.cpp compare/measure.cpp compare/median.cpp subjects/random.cpp
                            PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
# The vector passes, for each instruction set that may be chosen at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(scan_avx2_flags -mavx2 -mf16c)
  set(scan_avx512_flags -mavx512vl -mavx512dq -mf16c)
endif()
foreach(set plain avx2 avx512)
  set_source_files_properties(compare/scan_${set}.cpp PROPERTIES
                              COMPILE_OPTIONS "-O2;-Wno-psabi;${scan_${set}_flags}" SKIP_PRECOMPILE_HEADERS ON)
endforeach()
set_source_files_properties(core/checksum_avx2.cpp PROPERTIES
                            COMPILE_OPTIONS "-O2;${scan_avx2_flags}" SKIP_PRECOMPILE_HEADERS ON)
# CLI11 takes as long as a whole folder, so it is kept out of the one that changes most. Under -O0 the linker
# would pick its unoptimised std::string for the whole program.
set_source_files_properties(cli/command_line.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
compile_by_folder(lockstep_host)

file(GLOB page_files CONFIGURE_DEPENDS html/page/*)
add_custom_command(OUTPUT generated/page_template.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/html/page -DOUTPUT=generated/page_template.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedPage.cmake
  DEPENDS ${page_files} ${PROJECT_SOURCE_DIR}/cmake/EmbedPage.cmake VERBATIM)
target_sources(lockstep_host PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated/page_template.cpp)

add_subdirectory(comm)

add_library(lockstep_engine STATIC ${engine_sources})
target_link_libraries(lockstep_engine PUBLIC lockstep_comm lockstep_gpu LibTorch::LibTorch PRIVATE xxHash::xxhash)
target_precompile_headers(lockstep_engine PRIVATE ${LOCKSTEP_COMMON_HEADERS} <ATen/ATen.h>)
set_source_files_properties(layers/entry_cpu.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno" SKIP_PRECOMPILE_HEADERS ON)
# The GPU's kernel is compiled at run time, so the program carries its text.
file(READ layers/entry_arithmetic.h ENTRY_ARITHMETIC)
file(READ layers/entry_kernel.cu ENTRY_KERNEL)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS layers/entry_arithmetic.h layers/entry_kernel.cu)
configure_file(layers/entry_source.h.in generated/layers/entry_source.h @ONLY)
target_link_libraries(lockstep_engine PRIVATE ${CMAKE_DL_LIBS})
compile_by_folder(lockstep_engine)

add_executable(lockstep cli/main.cpp)
target_link_libraries(lockstep PRIVATE lockstep_host)

add_executable(lockstep-rank rank/main.cpp)
target_link_libraries(lockstep-rank PRIVATE lockstep_engine)
target_precompile_headers(lockstep-rank REUSE_FROM lockstep_engine)

# lockstep-rank finds the Python worker relative to itself, here as in an installation.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/lockstep)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/share/lockstep/python SYMBOLIC)
install(DIRECTORY python DESTINATION share/lockstep PATTERN __pycache__ EXCLUDE)

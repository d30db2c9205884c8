# Compiles lockstep's parsers again under ASan and UBSan, with only the sources that they need. As part of the tests,
# this builds `fuzz-tests`, which runs seeded mutations. As a standalone clang project, it builds `fuzzer` with libFuzzer.
cmake_minimum_required(VERSION 3.22)
if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  project(lockstep_fuzzer LANGUAGES CXX)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  find_package(fmt 9 REQUIRED)
  find_package(nlohmann_json 3.10 REQUIRED)
  find_package(ZLIB REQUIRED)
  find_library(ZIP_LIBRARY zip REQUIRED)
  find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
  find_path(ZIP_INCLUDE_DIR zip.h REQUIRED)
  find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
  include_directories(SYSTEM ${ZIP_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
  set(libraries ${ZIP_LIBRARY} ${UTF8PROC_LIBRARY})
  set(program fuzzer)
  set(driver libfuzzer.cpp)
  set(engine -fsanitize=fuzzer)
  set(level -O1)
  # libFuzzer's coverage tables keep unused functions alive, and those may call sources that are not linked.
  add_link_options(-no-pie LINKER:--unresolved-symbols=ignore-in-object-files)
else()
  set(program fuzz-tests)
  set(driver mutations.cpp)
  set(level -O0)
  set(libraries LibZip::zip Utf8proc::utf8proc)
  # Never built. It only gives the linter the compile commands of these files.
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL libfuzzer.cpp targets.cpp)
  target_link_libraries(fuzz_sources PRIVATE lockstep_engine lockstep_testing ZLIB::ZLIB)
endif()

# The sources are compiled as one file, because each would otherwise instantiate nlohmann/json again.
set(parsers core/array core/dtype core/error core/format core/layout core/printable core/shape core/tap_key
            core/untrusted_json os/document os/file_io os/mapped_file formats/npy formats/npz formats/safetensors
            formats/float8 formats/stored_tensor formats/zip compare/loop_figures compare/outcome
            results/journal pyworker/channel
            script/spreads fuzz/targets)
list(TRANSFORM parsers REPLACE ".+" "#include \"\\0.cpp\"\n")
list(JOIN parsers "" includes)
set(unity ${CMAKE_CURRENT_BINARY_DIR}/parsers.cpp)
file(CONFIGURE OUTPUT ${unity} CONTENT "${includes}")
# ASan cannot see a read past the end of a mapped file, so targets.cpp puts the file on the heap instead.
set_source_files_properties(${unity} PROPERTIES
                            COMPILE_DEFINITIONS "mmap=heap_mmap;munmap=heap_munmap" COMPILE_OPTIONS -w)

add_executable(${program} ${driver} ${unity})
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all ${engine})
target_compile_features(${program} PRIVATE cxx_std_20)
target_compile_definitions(${program} PRIVATE _GLIBCXX_ASSERTIONS)
target_compile_options(${program} PRIVATE ${sanitizers} ${level} -g1 -ffunction-sections)
target_include_directories(${program} PRIVATE .. ../../runner/base ../../runner/spec ../../runner/check
                                              ../../runner/engine)
# --gc-sections drops unused functions, which may call sources that are not linked.
target_link_options(${program} PRIVATE ${sanitizers} LINKER:--gc-sections)
target_link_libraries(${program} PRIVATE fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB ${libraries})

if(program STREQUAL fuzz-tests)
  add_test(NAME fuzz COMMAND fuzz-tests)
  # LeakSanitizer needs ptrace, which a container may forbid.
  set_tests_properties(fuzz PROPERTIES TIMEOUT 600 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endif()

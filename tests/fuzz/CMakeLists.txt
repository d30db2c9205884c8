# The parsers that this project wrote, compiled again under ASan and UBSan with just the sources that they need.
# As part of the tests this builds `fuzz-tests`, which runs seeded mutations. As a project of its own, for clang, it
# builds `fuzzer` with libFuzzer instead.
cmake_minimum_required(VERSION 3.22)
if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  project(lockstep_fuzzer LANGUAGES CXX)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  find_package(fmt 9 REQUIRED)
  find_package(nlohmann_json 3.10 REQUIRED)
  find_package(ZLIB REQUIRED)
  set(program fuzzer)
  set(driver libfuzzer.cpp)
  set(engine -fsanitize=fuzzer)
  set(level -O1)
  # libFuzzer's tables keep even the functions that nothing calls.
  add_link_options(-no-pie LINKER:--unresolved-symbols=ignore-in-object-files)
else()
  set(program fuzz-tests)
  set(driver mutations.cpp)
  set(level -O0)
  # Never built: this gives the linter their commands.
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL libfuzzer.cpp targets.cpp)
  target_link_libraries(fuzz_sources PRIVATE lockstep_engine lockstep_testing ZLIB::ZLIB)
endif()

# One file, as each source alone would instantiate nlohmann/json again.
set(parsers pyworker/channel pyworker/requests compare/outcome core/array core/dtype core/error core/layout core/shape
            os/document os/file_io results/journal formats/json_members os/mapped_file formats/npy
            formats/npz formats/safetensors formats/stored_tensor formats/zip fuzz/targets)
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
# What the targets do not reach may call sources that are not here.
target_link_options(${program} PRIVATE ${sanitizers} LINKER:--gc-sections)
target_link_libraries(${program} PRIVATE fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)

if(program STREQUAL fuzz-tests)
  add_test(NAME fuzz COMMAND fuzz-tests)
  # LeakSanitizer needs ptrace, which a container may forbid.
  set_tests_properties(fuzz PROPERTIES TIMEOUT 600 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endif()

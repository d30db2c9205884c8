file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_tier(base ${sources})
target_link_libraries(lockstep_base
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE HDF5::HDF5 xxHash::xxhash LibZip::zip Utf8proc::utf8proc)
target_compile_features(lockstep_base INTERFACE cxx_std_20)

if(TARGET LibTorch::LibTorch)
  set(libtorch_version ${LibTorch_VERSION})
endif()
# A header instead of compile definitions, so that a change rebuilds only the files that read these values.
configure_file(${PROJECT_SOURCE_DIR}/cmake/build_info.h.in generated/core/build_info.h @ONLY)

compile_with(-O3 core/array.cpp)
compile_with("-O2;${avx2_flags}" core/checksum_avx2.cpp)
compile_by_folder(lockstep_base)

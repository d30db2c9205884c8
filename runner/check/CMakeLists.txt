file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_tier(check ${sources})
target_link_libraries(lockstep_check PUBLIC lockstep_spec PRIVATE HDF5::HDF5 xxHash::xxhash)
compile_with(-O3 compare/measure.cpp compare/median.cpp compare/scaled_error.cpp)
# The vector passes, for each instruction set that may be chosen at run time.
foreach(set plain avx2 avx512)
  compile_with("-O2;-Wno-psabi;${${set}_flags}" compare/scan_${set}.cpp)
endforeach()
compile_by_folder(lockstep_check)

add_executable(lockstep-bench native/timer.cpp)
target_link_libraries(lockstep-bench PRIVATE lockstep_check)
target_compile_options(lockstep-bench PRIVATE -O3)

# Programs written against lockstep 0.1. They must build, unchanged, against every later installation.
cmake_minimum_required(VERSION 3.22)
project(released_api LANGUAGES CXX)

find_package(lockstep 0.1 REQUIRED)
add_executable(read-run read_run.cpp)
target_link_libraries(read-run PRIVATE lockstep::host)
add_executable(list-errors list_errors.cpp)
target_link_libraries(list-errors PRIVATE lockstep::host)

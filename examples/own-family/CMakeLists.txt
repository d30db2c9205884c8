cmake_minimum_required(VERSION 3.22)
project(own_family LANGUAGES CXX)

find_package(lockstep 0.1 REQUIRED)
lockstep_add_programs(encoder FAMILIES family.cpp MODELS model.cpp)

# Each tier is a folder, an include root and a target. A tier sees only the headers of those that it links, so an
# include that points the wrong way does not compile. tests/system/test_tiers.py checks the order within a tier.

# add_tier(NAME [source…]) defines lockstep_NAME, with the current folder as its include root.
function(add_tier name)
  add_library(lockstep_${name} STATIC ${ARGN})
  target_include_directories(lockstep_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>
                                                     $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/generated>)
  if(name MATCHES "^(base|builtin)$")
    target_precompile_headers(lockstep_${name} PRIVATE ${LOCKSTEP_COMMON_HEADERS})
  else()
    target_precompile_headers(lockstep_${name} REUSE_FROM lockstep_base)
  endif()
endfunction()

# For the few sources whose speed matters, or that need an instruction set of their own.
function(compile_with options)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${options}" SKIP_PRECOMPILE_HEADERS ON)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mf16c)
  set(avx512_flags -mavx512vl -mavx512dq -mf16c)
endif()

# A precompiled header can be shared only among targets that all have its definitions.
add_compile_definitions($<TARGET_PROPERTY:HDF5::HDF5,INTERFACE_COMPILE_DEFINITIONS>)
add_compile_options(-pthread)

foreach(tier base spec check host engine families)
  add_subdirectory(${tier})
endforeach()

# `lockstep` loads neither LibTorch nor MPI, so it starts at once.
add_executable(lockstep host/cli/main.cpp)
target_link_libraries(lockstep PRIVATE lockstep_host lockstep_families)

add_executable(lockstep-rank engine/rank/main.cpp)
target_link_libraries(lockstep-rank PRIVATE lockstep_engine lockstep_families)
target_precompile_headers(lockstep-rank REUSE_FROM lockstep_base)

# lockstep-rank loads this plugin, and LibTorch with it, when it first meets a built-in family.
if(TARGET lockstep_builtin)
  add_library(lockstep-builtin MODULE $<TARGET_OBJECTS:lockstep_builtin> $<TARGET_OBJECTS:lockstep_forwards>)
  target_link_libraries(lockstep-builtin PRIVATE LibTorch::LibTorch fmt::fmt xxHash::xxhash ${CMAKE_DL_LIBS})
  set_target_properties(lockstep-builtin PROPERTIES
                        PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/lockstep)
  add_dependencies(lockstep-rank lockstep-builtin)
  # The plugin takes the other tiers from the program, so that their state exists once.
  set_target_properties(lockstep-rank PROPERTIES ENABLE_EXPORTS ON)
  foreach(tier engine comm check spec base)
    list(APPEND archives $<TARGET_FILE:lockstep_${tier}>)
  endforeach()
  target_link_options(lockstep-rank PRIVATE LINKER:--whole-archive ${archives} "SHELL:-Wl,--no-whole-archive")
endif()

# lockstep-rank finds the Python package relative to itself, here as in an installation.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/lockstep)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/share/lockstep/python SYMBOLIC)

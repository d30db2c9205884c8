add_subdirectory(comm)

file(GLOB sources CONFIGURE_DEPENDS pyworker/*.cpp taps/*.cpp rank/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_tier(engine ${sources})
target_link_libraries(lockstep_engine PUBLIC lockstep_check lockstep_comm lockstep_gpu
                                      PRIVATE xxHash::xxhash ${CMAKE_DL_LIBS})
compile_by_folder(lockstep_engine)

if(NOT TARGET LibTorch::LibTorch)
  return()
endif()

# The part of the engine that needs LibTorch. It runs the built-in families.
file(GLOB sources CONFIGURE_DEPENDS layers/*.cpp patches/*.cpp rank/builtin/*.cpp)
add_tier(builtin ${sources})
target_link_libraries(lockstep_builtin PUBLIC lockstep_engine LibTorch::LibTorch PRIVATE xxHash::xxhash)
# A program that links this library uses it in place of the plugin.
target_link_options(lockstep_builtin INTERFACE LINKER:--undefined=lockstep_new_built_in_backend)
target_precompile_headers(lockstep_builtin PRIVATE <ATen/ATen.h>)
target_compile_options(lockstep_builtin PRIVATE -fPIC -fno-semantic-interposition)
compile_with("-O3;-fno-math-errno" patches/fused_qk_norm_rope_cpu.cpp)
compile_by_folder(lockstep_builtin)

# The GPU kernel is compiled at run time, so its source is embedded in the program.
set(fused patches/fused_qk_norm_rope)
file(READ ${fused}_math.h QK_NORM_ROPE_MATH)
file(READ ${fused}_kernel.cu QK_NORM_ROPE_KERNEL)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${fused}_math.h ${fused}_kernel.cu)
configure_file(${fused}_source.h.in generated/${fused}_source.h @ONLY)

# The built-in families use only the public API, and register themselves as examples/own-family does. They are
# objects, not archives: nothing refers to a registration, so the linker would leave it out. Their forwards
# register with an init_priority, so that a user's forward of the same name comes later and replaces one.

# Messages list the families in this order.
foreach(family qwen_image flux2 mochi minimax_h3)
  list(APPEND descriptions ${family}/family.cpp ${family}/starter.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${family}/model*.cpp)
  list(APPEND forwards ${sources})
endforeach()

add_library(lockstep_families OBJECT ${descriptions})
target_include_directories(lockstep_families PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(lockstep_families PUBLIC lockstep_spec)
target_precompile_headers(lockstep_families REUSE_FROM lockstep_base)
compile_by_folder(lockstep_families all)

if(TARGET lockstep_builtin)
  add_library(lockstep_forwards OBJECT ${forwards})
  target_link_libraries(lockstep_forwards PUBLIC lockstep_builtin lockstep_families)
  target_compile_options(lockstep_forwards PRIVATE -fPIC -fno-semantic-interposition)
  target_precompile_headers(lockstep_forwards REUSE_FROM lockstep_builtin)
  compile_by_folder(lockstep_forwards all)
endif()

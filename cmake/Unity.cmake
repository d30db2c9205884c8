# Even with a precompiled header, GCC spends seconds on each file instantiating what ATen and nlohmann/json
# need. Compiling a folder as one file pays that once, and cuts a cold build to about a third. The price is that
# names in unnamed namespaces must differ within a folder.
#
# CMake's own unity builds include files by absolute path, which keeps checkouts from sharing through ccache.
option(LOCKSTEP_UNITY "Compile each source folder as one file" ON)

# compile_by_folder(TARGET [NAME]): with a NAME, all of the target's folders become the one file of that name.
function(compile_by_folder target)
  if(NOT LOCKSTEP_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  set(folders "")
  foreach(source IN LISTS sources)
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    get_source_file_property(definitions ${source} COMPILE_DEFINITIONS)
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE path)
    # The part after the tier, or after tests/, is on the include path.
    cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    if(options OR definitions OR NOT path MATCHES "^(runner/[^/]+|tests)/(([^/]+)/.*\\.cpp)$")
      continue()
    endif()
    set(folder ${CMAKE_MATCH_3})
    if(ARGC GREATER 1)
      set(folder ${ARGV1})
    endif()
    list(APPEND folders ${folder})
    string(APPEND includes_${folder} "#include \"${CMAKE_MATCH_2}\"\n")
    list(REMOVE_ITEM sources ${source})
  endforeach()

  set(preamble "")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC takes an included source for a header, where a member of a file-local type would be a mistake.
    set(preamble "#pragma GCC diagnostic ignored \"-Wsubobject-linkage\"\n")
  endif()
  list(REMOVE_DUPLICATES folders)
  foreach(folder IN LISTS folders)
    set(unity ${CMAKE_CURRENT_BINARY_DIR}/unity/${target}-${folder}.cpp)
    file(CONFIGURE OUTPUT ${unity} CONTENT "${preamble}${includes_${folder}}")
    list(APPEND sources ${unity})
  endforeach()
  set_property(TARGET ${target} PROPERTY SOURCES ${sources})
endfunction()

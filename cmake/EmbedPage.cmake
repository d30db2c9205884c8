# cmake -DFOLDER=runner/host/report/page -DOUTPUT=page_template.cpp -P EmbedPage.cmake
#
# Makes one page of page.html, the style sheets and the scripts, as a C++ source. The scripts are ES modules, so
# that a linter can follow their names. Here they become one module: their imports are dropped, so top-level names
# must differ between files, and main.js comes last, as the only one that does anything when it loads.
cmake_minimum_required(VERSION 3.22)

function(join_files result)
  set(joined "")
  foreach(name IN LISTS ARGN)
    file(READ "${FOLDER}/${name}" text)
    string(APPEND joined "${text}")
  endforeach()
  set(${result} "${joined}" PARENT_SCOPE)
endfunction()

file(GLOB sheets RELATIVE "${FOLDER}" "${FOLDER}/*.css")
file(GLOB scripts RELATIVE "${FOLDER}" "${FOLDER}/*.js")
if(main.js IN_LIST scripts)
  list(REMOVE_ITEM scripts main.js)
  list(APPEND scripts main.js)
endif()
join_files(style ${sheets})
join_files(script ${scripts})
string(REGEX REPLACE "import {[^}]*} from \"[^\"]*\";\n" "" script "${script}")

join_files(page page.html)
string(REPLACE "<!-- style -->" "<style>\n${style}</style>" page "${page}")
string(REPLACE "<!-- script -->" "<script type=\"module\">\n${script}</script>" page "${page}")
file(WRITE "${OUTPUT}" "#include \"report/page_template.h\"\n\n"
     "std::string_view lockstep::page_template() { return R\"embedded(${page})embedded\"; }\n")

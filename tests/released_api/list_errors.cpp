// list-errors FOLDER: prints the lines that have errors, for each case in a folder, and then how many
// errors the folder has when it is read as one file.
// It uses the header paths and names of lockstep 0.1, so do not update it when those change.
#include <iostream>

#include "cases/draft.h"
#include "cases/load.h"
#include "subjects/check_case.h"

int main(int count, char** arguments) try {
  using namespace lockstep;
  if (count != 2) return 2;
  for (const Draft& draft : read_drafts({arguments[1]})) {
    std::cout << "error lines:";
    for (const Diagnostic& error : all_mistakes(draft)) std::cout << " " << error.where.line;
    std::cout << (draft.lacks_only_variables ? " (only variables)\n" : "\n");
  }
  std::cout << "errors as one file: " << read_draft(arguments[1]).mistakes.size() << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

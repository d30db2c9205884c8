#pragma once

// Locates lockstep's own files, and the programs installed with it.

#include <filesystem>
#include <map>
#include <string>

namespace lockstep {

// The folder that contains bin/ and share/, in an installation or a build tree.
std::filesystem::path installation_root();

// Finds the program `name`. Tries the environment that lockstep-setup created inside the installation, then
// `configured` (the path found at build time). Falls back to the bare name, for a PATH search.
std::string installed_program(const std::string& name, const std::string& configured);

// The interpreter that runs a Python model. `stated` is the case's `interpreter`, which may be empty.
std::string python_interpreter(const std::string& stated);

// The variables that Open MPI needs to find its files after the installation was moved. Empty unless Open MPI
// is in the installation's environment and that has moved.
std::map<std::string, std::string> relocated_mpi_variables();

}  // namespace lockstep

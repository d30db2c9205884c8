#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace lockstep {

// The folder that holds bin/ and share/: an installation, or a build.
std::filesystem::path installation_root();

// The program in the environment that lockstep-setup made inside the installation; else `configured`, where
// the build found it; else the bare name, for PATH.
std::string installed_program(const std::string& name, const std::string& configured);

// What Open MPI needs to find its own files, if it is in that environment and has been moved with it.
std::map<std::string, std::string> moved_mpi_variables();

}  // namespace lockstep

#pragma once

// Locates lockstep's own files, and the programs installed with it.

#include <filesystem>
#include <map>
#include <string>

namespace lockstep {

// The folder that contains bin/ and share/, in an installation or a build tree.
std::filesystem::path installation_root();

// The folder of the Python package `lockstep`.
std::filesystem::path python_package();

// In a wheel, Python scripts start the two programs (python/lockstep_runner/__init__.py). They pass on what
// they found in these environment variables.

// The script that starts lockstep-rank.
inline constexpr const char* kWheelRankProgram = "LOCKSTEP_WHEEL_RANK";
// The launcher of the MPI library that the ranks will load, or "" if there is none.
inline constexpr const char* kWheelMpirun = "LOCKSTEP_WHEEL_MPIRUN";
// The LD_LIBRARY_PATH for that launcher, with its own libraries first.
inline constexpr const char* kWheelMpirunLibraryPath = "LOCKSTEP_WHEEL_MPIRUN_LD_LIBRARY_PATH";
// Why the built-in families cannot run with the environment's torch.
inline constexpr const char* kWheelTorchProblem = "LOCKSTEP_WHEEL_TORCH_PROBLEM";
// The user's own LD_LIBRARY_PATH.
inline constexpr const char* kWheelLibraryPath = "LOCKSTEP_WHEEL_LD_LIBRARY_PATH";

// Takes the folders of MPI and torch off LD_LIBRARY_PATH again, so that a Python worker with another torch
// does not load this one's libraries. This process keeps them, because the loader reads the variable once.
void restore_library_path();

// The mpirun of the MPI library that lockstep-rank loads.
std::string mpi_launcher();
// The variables that a wheel's mpirun needs. Throws InputError if the wheel found no MPI.
std::map<std::string, std::string> wheel_mpirun_variables();

// Finds the program `name`. Tries the environment that lockstep-setup created inside the installation, then
// `configured` (the path found at build time). Falls back to the bare name, for a PATH search.
std::string installed_program(const std::string& name, const std::string& configured);

// The interpreter that runs a Python model. `stated` is the case's `interpreter`, which may be empty.
std::string python_interpreter(const std::string& stated);

// The variables that Open MPI needs to find its files after the installation was moved. Empty unless Open MPI
// is in the installation's environment and that has moved.
std::map<std::string, std::string> relocated_mpi_variables();

}  // namespace lockstep

# Chooses the torch that a wheel's built-in families are built for, and sets wheel_torch_version.
set(LOCKSTEP_TORCH_PACKAGE "" CACHE PATH "The folder of the Python package torch; by default pip's own environment's")
set(package "${LOCKSTEP_TORCH_PACKAGE}")
if(NOT package)
  # Without PYTHONPATH (-E), pip's build isolation does not hide the environment's packages.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -E -c "import importlib.util; print(importlib.util.find_spec('torch').origin)"
    OUTPUT_VARIABLE origin OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  cmake_path(GET origin PARENT_PATH package)
endif()

set(wheel_torch_version "")
if(package AND EXISTS "${package}/version.py")
  file(STRINGS "${package}/version.py" line REGEX "^__version__ *=")
  string(REGEX MATCH "[0-9][^+'\"]*" wheel_torch_version "${line}")
  set(LibTorch_CPU_LIBRARY "${package}/lib/libtorch_cpu.so" CACHE FILEPATH "" FORCE)
elseif(LOCKSTEP_LIBTORCH STREQUAL "AUTO")
  set(LOCKSTEP_LIBTORCH OFF)
elseif(LOCKSTEP_LIBTORCH)
  message(FATAL_ERROR "LOCKSTEP_LIBTORCH is on, but ${Python_EXECUTABLE} has no torch")
endif()

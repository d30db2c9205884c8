#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace lockstep {

// Calls a C function of a library from dlopen() that returns a status. The arguments must have exactly the
// types that it declares.
template <typename... Arguments>
int call_in(void* library, const char* name, Arguments... arguments) {
  void* function = dlsym(library, name);
  if (function == nullptr) throw std::runtime_error(std::string("this CUDA installation has no ") + name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

}  // namespace lockstep

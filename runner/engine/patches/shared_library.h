// Calls C functions in a library that was opened with dlopen().
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace lockstep {

// The function must return an int status, and the arguments must have exactly the types that it declares.
template <typename... Arguments>
int call_in(void* library, const char* name, Arguments... arguments) {
  void* function = dlsym(library, name);
  if (function == nullptr) throw std::runtime_error(std::string("this CUDA installation has no ") + name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

}  // namespace lockstep

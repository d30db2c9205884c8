#include "patches/nvrtc.h"

#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <vector>

#include "patches/shared_library.h"

namespace lockstep {
namespace {

// The libraries that may provide NVRTC, best first.
std::vector<std::filesystem::path> nvrtc_candidates() {
  std::vector<std::filesystem::path> files;
  // LibTorch's own NVRTC suits the driver and the GPU, whichever toolkit lockstep was built with. Its name
  // and folder differ between wheels, zips and conda, but this library of LibTorch's always links to it.
  if (void* torch = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD)) {
    const link_map* loaded = nullptr;
    if (dlinfo(torch, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0)
      files.push_back(std::filesystem::path(loaded->l_name).replace_filename("libcaffe2_nvrtc.so"));
  }
  // An empty path uses the loader's default search.
  std::vector<std::filesystem::path> folders(1);
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* toolkit = std::getenv(variable))
      folders.push_back(std::filesystem::path(toolkit) / "lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  for (const std::filesystem::path& folder : folders) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2", "libnvrtc.so"})
      files.push_back(folder / name);
  }
  return files;
}

// NVRTC opens its builtins by bare name, which fails inside a wheel's folder, so load them in advance.
void load_nvrtc_builtins(void* nvrtc) {
  int major = 0;
  int minor = 0;
  Dl_info own{};
  if (call_in(nvrtc, "nvrtcVersion", &major, &minor) != 0 || dladdr(dlsym(nvrtc, "nvrtcVersion"), &own) == 0)
    return;
  const std::string name = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  dlopen(std::filesystem::path(own.dli_fname).replace_filename(name).c_str(), RTLD_NOW);
}

void* open_nvrtc() {
  for (const std::filesystem::path& file : nvrtc_candidates()) {
    void* library = dlopen(file.c_str(), RTLD_LAZY);
    if (library == nullptr || dlsym(library, "nvrtcVersion") == nullptr) continue;
    load_nvrtc_builtins(library);
    return library;
  }
  return nullptr;
}

void* nvrtc_library() {
  static void* const library = open_nvrtc();
  return library;
}

template <typename... Arguments>
void call_nvrtc(const char* name, Arguments... arguments) {
  if (const int status = call_in(nvrtc_library(), name, arguments...); status != 0)
    throw std::runtime_error(fmt::format("{} failed with status {}", name, status));
}

// Reading an NVRTC result takes two calls: one for its size, and one for its bytes.
std::string nvrtc_result(void* program, const std::string& getter) {
  size_t size = 0;
  call_nvrtc((getter + "Size").c_str(), program, &size);
  std::string bytes(size, '\0');
  call_nvrtc(getter.c_str(), program, bytes.data());
  return bytes;
}

// The newest architecture that NVRTC knows and the GPU can run. If there is none, NVRTC's error will say so.
int newest_architecture_for(int capability) {
  int count = 0;
  call_nvrtc("nvrtcGetNumSupportedArchs", &count);
  std::vector<int> known(count);
  call_nvrtc("nvrtcGetSupportedArchs", known.data());
  std::erase_if(known, [&](int architecture) { return architecture > capability; });
  return known.empty() ? capability : std::ranges::max(known);
}

}  // namespace

bool has_nvrtc() { return nvrtc_library() != nullptr; }

std::string compile_cuda(const CudaSource& source, const CudaSource& header, int capability) {
  if (!has_nvrtc()) {
    throw std::runtime_error(
        "libnvrtc was not found through LibTorch, in LD_LIBRARY_PATH or in $CUDA_HOME/lib64");
  }
  const char* header_text = header.text.c_str();
  const char* header_name = header.name.c_str();
  void* program = nullptr;
  call_nvrtc("nvrtcCreateProgram", &program, source.text.c_str(), source.name.c_str(), 1, &header_text,
             &header_name);
  const auto destroy = [](void* made) { call_in(nvrtc_library(), "nvrtcDestroyProgram", &made); };
  const std::unique_ptr<void, decltype(destroy)> owner(program, destroy);

  const int newest = newest_architecture_for(capability);
  const bool knows_gpu = newest == capability;
  const std::string architecture =
      fmt::format("--gpu-architecture={}_{}", knows_gpu ? "sm" : "compute", newest);
  // A fused multiply-add would round differently from the separate operators that a kernel replaces.
  const std::array options{architecture.c_str(), "--std=c++17", "--fmad=false"};
  if (call_in(nvrtc_library(), "nvrtcCompileProgram", program, static_cast<int>(options.size()),
              options.data()) != 0) {
    throw std::runtime_error(fmt::format("NVRTC could not compile {} for sm_{}: {}", source.name, capability,
                                         nvrtc_result(program, "nvrtcGetProgramLog").c_str()));
  }
  return nvrtc_result(program, knows_gpu ? "nvrtcGetCUBIN" : "nvrtcGetPTX");
}

}  // namespace lockstep

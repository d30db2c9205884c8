#include <stdexcept>

#include "comm/gpu.h"

namespace lockstep {
namespace {

constexpr const char* kProblem = "lockstep was built without the CUDA toolkit";

}  // namespace

std::string cuda_version() { return ""; }
void use_gpu(int /*index*/) { throw std::logic_error(kProblem); }
std::shared_ptr<std::byte> allocate_on_gpu(size_t /*bytes*/) { throw std::logic_error(kProblem); }
void copy_to_host(const void* /*from*/, std::span<std::byte> /*to*/) { throw std::logic_error(kProblem); }
void copy_to_gpu(std::span<const std::byte> /*from*/, void* /*to*/) { throw std::logic_error(kProblem); }

}  // namespace lockstep

#pragma once

#include <fmt/format.h>

#include <map>
#include <numeric>
#include <string>

#include "core/array.h"
#include "core/error.h"
#include "core/json.h"
#include "unit/arrays.h"
#include "unit/scratch_folder.h"

// Builds safetensors and .npy files for tests.
namespace lockstep::tensor_files {

// An array of first, first + 1, and so on.
inline Array counting(const Shape& shape, DType dtype = DType::float32, double first = 0) {
  const Array array(DType::float64, shape);
  std::iota(array.as<double>().begin(), array.as<double>().end(), first);
  return array.cast(dtype);
}

inline std::string bytes_of(const Array& array) {
  return {reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size()};
}

inline std::string length_field(uint64_t length, int bytes) {
  std::string field;
  for (int i = 0; i < bytes; ++i) field += static_cast<char>(length >> (8U * i));
  return field;
}

inline std::string raw_safetensors(const std::string& header, const std::string& data) {
  return length_field(header.size(), 8) + header + data;
}

inline std::string safetensors(const std::map<std::string, Array>& tensors) {
  const std::map<DType, std::string> codes{{DType::int8, "I8"},
                                           {DType::int64, "I64"},
                                           {DType::float16, "F16"},
                                           {DType::bfloat16, "BF16"},
                                           {DType::float32, "F32"}};
  Json header = Json::object();
  std::string data;
  for (const auto& [name, array] : tensors) {
    header[name]["dtype"] = codes.at(array.dtype());
    header[name]["shape"] = array.shape();
    header[name]["data_offsets"] = {data.size(), data.size() + array.bytes().size()};
    data += bytes_of(array);
  }
  return raw_safetensors(header.dump(), data);
}

inline std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                       const std::string& fortran = "False") {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}  \n", descr, fortran, shape);
  return std::string("\x93NUMPY\x01") + '\0' + length_field(header.size(), 2) + header + data;
}

// Returns the InputError that `step` throws, one line for each diagnostic, with paths relative to `folder`.
// Returns "" if `step` succeeds.
template <typename Step>
std::string input_error_of(const ScratchFolder& folder, const Step& step) {
  std::string text;
  try {
    step();
  } catch (const InputError& error) {
    for (const auto& [where, message] : error.diagnostics()) {
      text += (text.empty() ? "" : "\n") + to_string(Diagnostic{{where.file, where.line}, message});
    }
  }
  const std::string prefix = folder.path().string() + "/";
  for (size_t at = 0; (at = text.find(prefix, at)) != std::string::npos;) text.erase(at, prefix.size());
  return text;
}

}  // namespace lockstep::tensor_files

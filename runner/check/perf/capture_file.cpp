#include "perf/capture_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/checksum.h"
#include "formats/h5_array.h"
#include "inputs/weights.h"
#include "os/document.h"
#include "os/file_io.h"

namespace lockstep {
namespace {

constexpr uint64_t kCaptureVersion = 1;
constexpr const char* kCaptureVersionAttribute = "lockstep_capture";

std::string describe_inputs(const InputList& inputs) {
  std::string text;
  for (const Input& input : inputs) {
    text += input.name + "=";
    if (const auto* tensor = std::get_if<InputTensor>(&input.value)) {
      text += fmt::format("{} {};", to_string(tensor->values.shape()), checksum(tensor->values.bytes()));
    } else if (const auto* items = std::get_if<InputList>(&input.value)) {
      text += "[" + describe_inputs(*items) + "];";
    } else {
      text += json_text(std::get<Json>(input.value)) + ";";
    }
  }
  return text;
}

// Drops the folder, so that a capture also works in another checkout.
std::string portable_target(const std::string& target) { return target.substr(target.rfind('/') + 1); }

void write_call(hid_t modules, size_t index, const ModuleCall& call) {
  h5::Handle group = h5::create_group(modules, std::to_string(index));
  h5::write_text(*group, "name", call.name);
  h5::Handle inputs = h5::create_group(*group, "inputs");
  for (size_t i = 0; i < call.inputs.size(); ++i) h5::write_array(*inputs, std::to_string(i), call.inputs[i]);
  h5::Handle outputs = h5::create_group(*group, "outputs");
  for (size_t i = 0; i < call.outputs.size(); ++i)
    h5::write_array(*outputs, std::to_string(i), call.outputs[i].values);
  for (h5::Handle* open : {&inputs, &outputs, &group}) open->close();
}

std::vector<Array> read_numbered_arrays(hid_t module, const char* name) {
  const h5::Handle group(H5Gopen2(module, name, H5P_DEFAULT));
  std::vector<Array> arrays(h5::link_names(*group).size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const h5::Handle dataset(H5Dopen2(*group, std::to_string(i).c_str(), H5P_DEFAULT));
    arrays[i] = h5::read_array(*dataset);
    h5::verify_checksum(*dataset, arrays[i].bytes());
  }
  return arrays;
}

ModuleCall read_call(hid_t modules, size_t index) {
  const h5::Handle group(H5Gopen2(modules, std::to_string(index).c_str(), H5P_DEFAULT));
  ModuleCall call{h5::read_text(*group, "name"), read_numbered_arrays(*group, "inputs")};
  call.outputs = named_outputs(call.name, read_numbered_arrays(*group, "outputs"));
  return call;
}

void check_identity(const Json& stored, const Json& wanted) {
  Json keys = stored;
  keys.update(wanted);
  for (const auto& entry : keys.items()) {
    const Json theirs = stored.value(entry.key(), Json());
    const Json ours = wanted.value(entry.key(), Json());
    if (theirs == ours) continue;
    if (entry.key() == "inputs") throw h5::Error("it was captured with other inputs");
    const auto shown = [](const Json& value) { return value.is_null() ? "not set" : json_text(value); };
    throw h5::Error(fmt::format("it was captured with different settings: its {} is {}, and here {}",
                                entry.key(), shown(theirs), shown(ours)));
  }
}

}  // namespace

Json capture_identity(const Case& test_case, const BenchmarkRequest& request, const Batch& batch) {
  const ModelSpec& model = test_case.model;
  const Cell& cell = request.cell;
  const Preset& preset = test_case.presets.at(cell.preset);
  const char* drawn = model.own_weights ? "own" : "random";
  Json identity{{"model", model.python ? portable_target(model.python->model) : model.family.value},
                {"weights", model.checkpoint ? "checkpoint" : drawn}};
  for (const auto& [key, entry] : effective_config(model, preset)) identity["config." + key] = entry.value;
  if (const auto scale = preset.stress.weight_scale) identity["stress.weight_scale"] = *scale;
  if (const auto scale = preset.stress.input_scale) identity["stress.input_scale"] = *scale;
  const std::string inputs = portable_target(preset.input_function) + describe_inputs(batch.inputs);
  identity.update({{"seed", cell.seed},
                   {"dtype", name_of(cell.dtype)},
                   {"batch", cell.batch},
                   {"padding", cell.trim ? "trim" : "keep"},
                   {"baseline", request.baseline},
                   {"inputs", fmt::format("{:016x}", checksum(std::as_bytes(std::span(inputs))))}});
  return identity;
}

void write_capture(const std::filesystem::path& file, const Json& identity,
                   const std::vector<ModuleCall>& calls) {
  const std::filesystem::path partial = file.string() + ".partial";
  try {
    h5::Handle root = h5::create_file(partial);
    h5::write_number(*root, kCaptureVersionAttribute, kCaptureVersion);
    h5::write_text(*root, "identity", json_text(identity));
    h5::Handle modules = h5::create_group(*root, "modules");
    for (size_t i = 0; i < calls.size(); ++i) write_call(*modules, i, calls[i]);
    modules.close();
    root.close();
    if (fsync(open_file(partial, O_WRONLY).get()) != 0)
      throw std::system_error(errno, std::generic_category());
    std::filesystem::rename(partial, file);
  } catch (const std::exception& error) {
    std::error_code ignored;
    std::filesystem::remove(partial, ignored);
    throw std::runtime_error(fmt::format("cannot write {}: {}", file.string(), error.what()));
  }
}

std::vector<ModuleCall> read_capture(const std::filesystem::path& file, const Json& identity) {
  try {
    const h5::Handle root = h5::open_file(file);
    if (!h5::has_attribute(*root, kCaptureVersionAttribute))
      throw h5::Error("it was not written by --save-capture");
    if (const uint64_t version = h5::read_number(*root, kCaptureVersionAttribute); version != kCaptureVersion)
      throw h5::Error(
          fmt::format("it has format {}, and this lockstep reads format {}", version, kCaptureVersion));
    check_identity(Json::parse(h5::read_text(*root, "identity")), identity);
    const h5::Handle modules(H5Gopen2(*root, "modules", H5P_DEFAULT));
    std::vector<ModuleCall> calls(h5::link_names(*modules).size());
    if (calls.empty()) throw h5::Error("it has no module");
    for (size_t i = 0; i < calls.size(); ++i) calls[i] = read_call(*modules, i);
    return calls;
  } catch (const std::exception& error) {
    throw InputError({file.string()}, fmt::format("cannot use this capture: {}", error.what()));
  }
}

}  // namespace lockstep

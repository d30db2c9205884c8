#include "inputs/weight_prefix.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <vector>

#include "core/format.h"
#include "core/suggestions.h"

namespace lockstep {
namespace {

using NameSet = std::set<std::string>;

// torch.compile adds this to the names below each module that it wraps, at any depth.
constexpr std::string_view kCompiled = "_orig_mod.";

// True if `parts`, which ends with a dot, occurs in `name` as whole components.
bool has_parts(const std::string& name, std::string_view parts) {
  return ("." + name).find(fmt::format(".{}", parts)) != std::string::npos;
}

std::string without_compiled(const std::string& name) {
  const std::string part = fmt::format(".{}", kCompiled);
  std::string dotted = "." + name;
  for (size_t at = 0; (at = dotted.find(part, at)) != std::string::npos;) dotted.erase(at, kCompiled.size());
  return dotted.substr(1);
}

// The model's name for a tensor, given the tensor's name after the prefix.
std::string model_name(const std::string& rest, const NameSet& names) {
  return names.contains(rest) ? rest : without_compiled(rest);
}

std::vector<std::string> stored_names(const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  for (const auto& entry : checkpoint.tensors) names.push_back(entry.first);
  for (const auto& entry : checkpoint.unreadable) names.push_back(entry.first);
  return names;
}

// The stated prefix with its final dot, or "".
std::string stated_prefix(const Checkpoint& checkpoint) {
  const std::string& text = checkpoint.stated_prefix.value;
  return text.empty() || text.ends_with('.') ? text : text + ".";
}

// Counts the model's weights under each prefix that has any.
std::map<std::string, size_t> count_by_prefix(const std::vector<std::string>& stored, const NameSet& names) {
  std::map<std::string, size_t> counts;
  for (const std::string& name : stored) {
    size_t length = 0;
    do {
      if (names.contains(model_name(name.substr(length), names))) ++counts[name.substr(0, length)];
      length = name.find('.', length) + 1;
    } while (length != 0);
  }
  return counts;
}

std::string choose_prefix(const Checkpoint& checkpoint, const NameSet& names) {
  std::string stated = stated_prefix(checkpoint);
  std::map<std::string, size_t> counts = count_by_prefix(stored_names(checkpoint), names);
  if (!stated.empty())
    std::erase_if(counts, [&](const auto& entry) { return !has_parts(entry.first, stated); });
  size_t most = 0;
  for (const auto& entry : counts) most = std::max(most, entry.second);
  std::vector<std::string> best;
  for (const auto& [prefix, count] : counts) {
    // "a." and "a._orig_mod." are one choice.
    const bool is_repeat = !best.empty() && prefix == best.back() + std::string(kCompiled);
    if (count == most && !is_repeat) best.push_back(prefix);
  }
  if (best.empty() || std::ranges::count(best, stated) > 0) return stated;
  if (best.size() == 1) return best.front();
  // A few common names, such as "norm.weight", are also found in the checkpoint of another model.
  if (2 * most < names.size()) return stated;
  throw InputError(checkpoint.stated_prefix.where,
                   fmt::format("the checkpoint {} has the model's weights under several prefixes ('{}'); "
                               "choose one with `weights_prefix`",
                               checkpoint.root.string(), fmt::join(best, "', '")));
}

// Scales may be saved beside the state dict. Another component, such as a text encoder, may have scales too,
// but does not consist of them alone.
void check_no_scale_is_left_out(const Checkpoint& checkpoint, const std::string& prefix) {
  std::map<std::string, std::vector<std::string>> components;
  for (const std::string& name : stored_names(checkpoint)) {
    if (name.starts_with(prefix)) continue;
    const size_t shared = std::ranges::mismatch(name, prefix).in1 - name.begin();
    components[name.substr(0, name.find('.', shared))].push_back(name);
  }
  const auto is_scale = [](const std::string& name) {
    return to_lower(name).find("scale") != std::string::npos;
  };
  for (const auto& [component, names] : components) {
    if (!std::ranges::all_of(names, is_scale)) continue;
    throw InputError(
        checkpoint.stated_prefix.where,
        fmt::format("the checkpoint {} has float8 weights under '{}', and scales outside it ({}); "
                    "if the model does not need those, set `weights_prefix: {}`",
                    checkpoint.root.string(), prefix, first_few(names), prefix));
  }
}

}  // namespace

void check_stated_prefix(const Checkpoint& checkpoint) {
  const std::string stated = stated_prefix(checkpoint);
  const std::vector<std::string> stored = stored_names(checkpoint);
  if (stated.empty() ||
      std::ranges::any_of(stored, [&](const auto& name) { return has_parts(name, stated); }))
    return;
  NameSet starts;
  for (const std::string& name : stored) starts.insert(name.substr(0, name.find('.')));
  throw InputError(checkpoint.stated_prefix.where,
                   fmt::format("the checkpoint {} has no tensor under '{}'; its names start with {}",
                               checkpoint.root.string(), stated, first_few({starts.begin(), starts.end()})));
}

Checkpoint select_weights(const Checkpoint& checkpoint, const NameSet& names) {
  const std::string prefix = choose_prefix(checkpoint, names);
  for (const auto& [name, error] : checkpoint.unreadable) {
    if (name.starts_with(prefix)) throw InputError(error);
  }
  Checkpoint selected{.root = checkpoint.root, .prefix = prefix};
  bool has_float8 = false;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (!name.starts_with(prefix)) continue;
    const std::string own = model_name(name.substr(prefix.size()), names);
    if (!selected.tensors.emplace(own, tensor).second) {
      throw InputError({tensor.file().string()},
                       fmt::format("has tensor '{}' both with and without '{}'", own, kCompiled));
    }
    has_float8 = has_float8 || tensor.is_float8();
  }
  if (has_float8 && prefix != stated_prefix(checkpoint)) check_no_scale_is_left_out(checkpoint, prefix);
  return selected;
}

}  // namespace lockstep

#include <algorithm>

#include "cases/limits.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

// The key of `mapping` that `path` starts with. Names of inputs and patches may have dots of their own.
std::string first_key(const Node& mapping, std::string_view path) {
  std::string_view key = path.substr(0, path.find('.'));
  for (const Node& entry : mapping.children) {
    if (entry.key.size() > key.size() && (path == entry.key || path.starts_with(entry.key + ".")))
      key = entry.key;
  }
  return std::string(key);
}

}  // namespace

void apply_override(Node& root, const Source& argument, Diagnostics& errors) {
  const size_t equals = argument.text().find('=');
  const std::string path = argument.text().substr(0, equals);
  // An empty value is most often an unset shell variable. `null` resets a key on purpose.
  if (equals == std::string::npos || equals + 1 == argument.text().size() ||
      ("." + path + ".").find("..") != std::string::npos || path.size() > limits::kNameBytes) {
    errors.add(argument.locate(0), "--set takes dotted.key=value, such as matrix.seed=[1,2]");
    return;
  }
  Node value = parse_yaml(argument, equals + 1, errors);

  Node* target = &root;
  for (size_t offset = 0; offset < path.size();) {
    const Mark at{&argument, offset};
    if (target->is_null()) target->kind = Node::Kind::mapping;
    if (!target->is_mapping()) {
      errors.add(at.location(), in_quotes(target->key) + " is not a mapping, so set it as a whole");
      return;
    }
    const std::string key = first_key(*target, std::string_view(path).substr(offset));
    const auto found = std::ranges::find(target->children, key, &Node::key);
    target = found != target->children.end()
                 ? &*found
                 : &target->children.emplace_back(Node{.at = at, .key = key, .key_at = at});
    offset += key.size() + 1;
    if (offset > path.size()) value.put_under(key, at);
  }
  *target = std::move(value);
}

}  // namespace lockstep

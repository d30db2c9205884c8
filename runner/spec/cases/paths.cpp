#include "cases/paths.h"

#include <cstdlib>

#include "cases/source.h"

namespace lockstep {
namespace {

// `inside` is the text between the braces.
std::string value_of(std::string_view inside) {
  const size_t split = inside.find(":-");
  const std::string name(inside.substr(0, split));
  if (inside.find("${") != std::string_view::npos)
    throw std::invalid_argument("one '${' can't be nested in another");
  const char* value = std::getenv(name.c_str());
  if (value != nullptr && *value != '\0') return value;
  if (split != std::string_view::npos) return std::string(inside.substr(split + 2));
  // An empty value would silently turn "${MODELS}/x" into "/x".
  throw UnsetVariable("the variable " + in_quotes(name) + (value == nullptr ? " is not set" : " is empty"));
}

}  // namespace

std::string expand_variables(std::string_view text) {
  std::string expanded;
  while (!text.empty()) {
    size_t taken = 1;
    if (text.starts_with("$${")) {
      expanded += "${";
      taken = 3;
    } else if (text.starts_with("${")) {
      const size_t close = text.find('}');
      if (close == std::string_view::npos) throw std::invalid_argument("a '${' here has no closing '}'");
      expanded += value_of(text.substr(2, close - 2));
      taken = close + 1;
    } else {
      expanded += text[0];
    }
    text.remove_prefix(taken);
  }
  return expanded;
}

std::string escape_variables(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("${")) escaped += '$';
    escaped += text[i];
  }
  return escaped;
}

std::filesystem::path resolve_path(const std::string& written, const std::filesystem::path& folder) {
  const std::string expanded =
      expand_variables(written.starts_with("~/") ? "${HOME}" + written.substr(1) : written);
  if (expanded.empty()) throw std::invalid_argument(in_quotes(written) + " expands to an empty path");
  std::filesystem::path path = folder / expanded;
  if (!path.has_filename()) path = path.parent_path();
  // Don't resolve the file name: in a Hugging Face cache it is a link to a blob without an extension.
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::weakly_canonical(path.parent_path(), error);
  if (!error) path = parent / path.filename();
  if (find_invalid_utf8(path.native()) != std::string::npos ||
      path.native().find('\0') != std::string::npos) {
    throw std::invalid_argument("the full path is not valid UTF-8 text");
  }
  return path;
}

}  // namespace lockstep

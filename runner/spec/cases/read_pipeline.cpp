#include <algorithm>

#include "cases/paths.h"
#include "cases/pipeline.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

bool is_pipeline_folder(const fs::path& folder) {
  std::error_code ignored;
  return exists(folder / "model_index.json", ignored);
}

// Only diffusers' own classes are known by name. A user's `Pipeline` may be any module.
bool names_pipeline(const std::string& target) {
  return (target.starts_with("diffusers:") || target.starts_with("diffusers.")) &&
         target.find("Pipeline", target.rfind(':')) != std::string::npos;
}

// "name" or "owner/name".
bool is_hub_name(const std::string& text) {
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  const auto is_part = [&](const std::string& part) {
    return !part.empty() && !part.starts_with('.') && std::ranges::all_of(part, fits);
  };
  const size_t slash = text.find('/');
  return is_part(text.substr(0, slash)) && (slash == std::string::npos || is_part(text.substr(slash + 1)));
}

// Like `from_pretrained`, prefers a folder. Throws std::invalid_argument.
std::string folder_or_hub_name(const std::string& written, const fs::path& base) {
  const fs::path folder = resolve_path(written, base);
  if (is_pipeline_folder(folder)) return folder.string();
  std::error_code ignored;
  if (exists(folder, ignored))
    throw std::invalid_argument(folder.string() + " is not a pipeline's folder: it has no model_index.json");
  std::string name = expand_variables(written);
  if (!is_hub_name(name)) throw std::invalid_argument("there is no folder " + folder.string());
  return name;
}

Config source_config(const std::string& source, const Location& where) {
  return {{kPipelineSource, {Json(source), where}}};
}

}  // namespace

bool loads_pipeline(const Fields& fields) {
  const Node* python = fields.get("python");
  return fields.get("pipeline") != nullptr ||
         (python != nullptr && python->text.ends_with(".from_pretrained") && names_pipeline(python->text));
}

Config read_pipeline_source(Reader& reader, const Fields& fields, ModelSpec& model) {
  if (!model.python) return {};
  if (const Node* node = fields.get("pipeline"); reader.text(node)) {
    try {
      const std::string source = folder_or_hub_name(node->text, reader.folder());
      reader.edits().texts[node] = escape_variables(source);
      return source_config(source, node->at.location());
    } catch (const std::invalid_argument& error) {
      reader.fail(node->at, error);
    }
  } else if (model.checkpoint && names_pipeline(model.python->model) &&
             is_pipeline_folder(model.checkpoint->value)) {
    Config config = source_config(model.checkpoint->value.string(), model.checkpoint->where);
    model.checkpoint.reset();
    model.own_weights = true;
    return config;
  }
  return {};
}

}  // namespace lockstep

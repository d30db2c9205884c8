#include "inputs/checkpoint_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <set>

#include "core/suggestions.h"
#include "core/untrusted_json.h"
#include "formats/file_format.h"
#include "os/mapped_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Also true for a broken symlink, so that it is later reported as broken instead of as missing.
bool entry_exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

fs::path root_of(const Located<fs::path>& weights) {
  const fs::path& path = weights.value;
  if (!entry_exists(path)) throw InputError(weights.where, "there is no checkpoint at " + path.string());
  const bool is_pipeline = entry_exists(path / "model_index.json") || !entry_exists(path / "config.json");
  return is_pipeline && is_folder(path / "transformer") ? path / "transformer" : path;
}

Location locate(const MappedFile& file, size_t offset) {
  constexpr size_t kMaxLineLength = 200;
  const std::string_view text = file.contents();
  const std::string_view before = text.substr(0, offset);
  const size_t line_start = before.rfind('\n') + 1;
  const std::string_view line = text.substr(line_start, text.find_first_of("\r\n", line_start) - line_start);
  return {file.path().string(), static_cast<int>(std::ranges::count(before, '\n')) + 1,
          static_cast<int>(before.size() - line_start) + 1,
          std::string(line.size() > kMaxLineLength ? "" : line)};
}

// `object` is the file's text, or a value within it.
std::vector<JsonMember> members_in(const MappedFile& file, std::string_view object) {
  try {
    return json_members(object);
  } catch (const JsonError& error) {
    throw InputError(locate(file, object.data() - file.contents().data() + error.offset()), error.what());
  }
}

// The "-00002-of-00005" in a shard's name.
struct ShardNumbering {
  static constexpr std::string_view kPattern = "-00000-of-00000";
  size_t at = 0;
  int count = 0;
};

std::optional<ShardNumbering> numbering_of(const std::string& name) {
  std::string masked = name;
  std::ranges::replace_if(masked, [](unsigned char letter) { return std::isdigit(letter) != 0; }, '0');
  const size_t at = masked.rfind(ShardNumbering::kPattern);
  if (at == std::string::npos) return std::nullopt;
  return ShardNumbering{at, std::stoi(name.substr(at + ShardNumbering::kPattern.size() - 5, 5))};
}

// Returns "fp16" for model.fp16.safetensors, its shards and its index. Releases differ in where they put it.
std::string variant_of(std::string name) {
  if (const auto numbering = numbering_of(name)) name.erase(numbering->at, ShardNumbering::kPattern.size());
  for (const std::string_view part : {".safetensors", ".safetensors", ".bin", ".index", ".json"}) {
    if (const size_t at = name.rfind(part); at != std::string::npos) name.erase(at, part.size());
  }
  for (const std::string_view stem : {"diffusion_pytorch_model.", "pytorch_model.", "model."}) {
    if (name.starts_with(stem) && std::isalpha(static_cast<unsigned char>(name[stem.size()])) != 0) {
      return name.substr(stem.size());
    }
  }
  return "";
}

struct WeightVariant {
  std::set<std::string> shards;
  std::set<std::string> indices;
};

using WeightVariants = std::map<std::string, WeightVariant>;

// Groups the files with this extension, and their indices.
WeightVariants variants_in(const std::vector<std::string>& names, const std::string& extension) {
  WeightVariants variants;
  for (const std::string& name : names) {
    if (name.ends_with(extension)) {
      variants[variant_of(name)].shards.insert(name);
    } else if (name.ends_with(".json") && name.find(extension + ".") != std::string::npos &&
               name.find(".index.") != std::string::npos) {
      variants[variant_of(name)].indices.insert(name);
    }
  }
  return variants;
}

bool has_no_shard(const WeightVariants::value_type& variant) { return variant.second.shards.empty(); }

// A trainer's folder has other .bin files too, such as training_args.bin.
bool is_named_as_weights(std::string_view name) {
  if (name.starts_with("diffusion_")) name.remove_prefix(name.find('_') + 1);
  return name.starts_with("pytorch_model.") || name.starts_with("pytorch_model-");
}

// Prefers safetensors, then the .bin files of Hugging Face's libraries, then any one PyTorch file.
WeightVariants find_variants(const fs::path& folder, const Location& where) {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (std::string name = entry.path().filename(); !name.starts_with('.')) names.push_back(std::move(name));
  }
  if (error) throw InputError(where, fmt::format("{} cannot be read: {}", folder.string(), error.message()));
  std::ranges::sort(names);

  WeightVariants safetensors = variants_in(names, ".safetensors");
  if (!std::ranges::all_of(safetensors, has_no_shard)) return safetensors;
  std::vector<std::string> bin_names;
  std::ranges::copy_if(names, std::back_inserter(bin_names), is_named_as_weights);
  WeightVariants bins = variants_in(bin_names, ".bin");
  if (!std::ranges::all_of(bins, has_no_shard)) return bins;
  // An index alone still says which shards are missing.
  if (!safetensors.empty()) return safetensors;
  if (!bins.empty()) return bins;

  std::erase_if(names, [](const std::string& name) { return !has_torch_extension(name); });
  if (names.size() == 1) return {{"", WeightVariant{.shards = {names.front()}}}};
  throw InputError(where, names.empty()
                              ? fmt::format("{} holds no safetensors or PyTorch file", folder.string())
                              : fmt::format("{} holds several PyTorch files ({}); name one of them",
                                            folder.string(), first_few(names)));
}

// Like `from_pretrained`, prefers the weights without a variant. Otherwise there must be exactly one variant.
WeightVariant choose_variant(const fs::path& folder, const Location& where) {
  WeightVariants variants = find_variants(folder, where);
  // A download of one variant often includes the index files of all variants.
  if (!std::ranges::all_of(variants, has_no_shard)) std::erase_if(variants, has_no_shard);
  if (variants.size() == 1 || variants.contains("")) return variants.begin()->second;

  std::vector<std::string> names;
  names.reserve(variants.size());
  for (const auto& entry : variants) names.push_back(entry.first);
  throw InputError(where,
                   fmt::format("{} holds several variants ({}) and no plain weights; name one file, or "
                               "keep one variant in the folder",
                               folder.string(), first_few(names)));
}

std::map<std::string, fs::path> read_index(const fs::path& path) {
  const MappedFile file(path);
  const std::vector<JsonMember> members = members_in(file, file.contents());
  const auto weight_map = std::ranges::find(members, "weight_map", &JsonMember::key);
  if (weight_map == members.end()) file.fail("the index has no `weight_map`");

  std::map<std::string, fs::path> indexed;
  for (const JsonMember& member : members_in(file, weight_map->value)) {
    const Json value = Json::parse(member.value);
    const fs::path name = value.is_string() ? value.get<std::string>() : "";
    if (name.empty() || name != name.filename()) {
      throw InputError(locate(file, weight_map->value.data() - file.contents().data() + member.offset),
                       fmt::format("tensor '{}' must map to the name of a file in this folder", member.key));
    }
    indexed[member.key] = path.parent_path() / name;
  }
  if (indexed.empty()) file.fail("the index lists no tensor");
  return indexed;
}

// Without an index, a name like "-00001-of-00003" still shows which other shards must exist.
std::set<std::string> with_siblings(const std::set<std::string>& names) {
  std::set<std::string> all;
  for (const std::string& name : names) {
    const auto numbering = numbering_of(name);
    if (!all.insert(name).second || !numbering) continue;
    const auto numbered = [&](int number) {
      return std::string(name).replace(numbering->at + 1, 5, fmt::format("{:05}", number));
    };
    const int first = names.contains(numbered(0)) ? 0 : 1;
    for (int number = first; number < first + numbering->count; ++number) all.insert(numbered(number));
  }
  return all;
}

void require_shards(const CheckpointFiles& files) {
  std::vector<std::string> missing;
  for (const fs::path& shard : files.shards) {
    if (!entry_exists(shard)) missing.push_back(shard.filename().string());
  }
  if (missing.empty()) return;
  throw InputError({files.index.value_or(files.root).string()},
                   fmt::format("{} of {} shards {} missing: {}", missing.size(), files.shards.size(),
                               missing.size() == 1 ? "is" : "are", first_few(missing)));
}

}  // namespace

CheckpointFiles find_checkpoint(const Located<fs::path>& weights) {
  CheckpointFiles files{root_of(weights)};
  if (!is_folder(files.root)) {
    files.shards = {files.root};
    return files;
  }
  if (entry_exists(files.root / "config.json")) files.config = files.root / "config.json";

  const WeightVariant variant = choose_variant(files.root, weights.where);
  if (variant.indices.size() > 1) {
    throw InputError(weights.where, fmt::format("{} holds more than one index: {}", files.root.string(),
                                                first_few({variant.indices.begin(), variant.indices.end()})));
  }
  std::set<fs::path> shards;
  if (variant.indices.empty()) {
    for (const std::string& name : with_siblings(variant.shards)) shards.insert(files.root / name);
  } else {
    files.index = files.root / *variant.indices.begin();
    files.indexed = read_index(*files.index);
    for (const auto& entry : files.indexed) shards.insert(entry.second);
  }
  files.shards.assign(shards.begin(), shards.end());
  require_shards(files);
  return files;
}

Config checkpoint_config(const Located<fs::path>& weights) {
  constexpr size_t kMaxBytes = size_t{16} << 20U;
  const fs::path path = root_of(weights) / "config.json";
  if (!entry_exists(path)) return {};
  const MappedFile file(path);
  if (file.contents().size() > kMaxBytes) file.fail(fmt::format("larger than {} MiB", kMaxBytes >> 20U));
  Config config;
  for (const JsonMember& member : members_in(file, file.contents())) {
    const Location where = locate(file, member.offset);
    if (config.contains(member.key)) throw InputError(where, fmt::format("'{}' is given twice", member.key));
    config[member.key] = {Json::parse(member.value), where};
  }
  return config;
}

}  // namespace lockstep

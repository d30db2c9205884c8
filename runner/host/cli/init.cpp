#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "cases/paths.h"
#include "cli/output.h"
#include "cli/subcommand.h"
#include "family/family.h"
#include "inputs/checkpoint.h"
#include "inputs/checkpoint_files.h"
#include "inputs/weights.h"
#include "os/document.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCase =
    R"(# Check this case with `lockstep plan FILE`, and run it with `lockstep run FILE`.
model:
  family: {}
{}
# The forward's keyword arguments. Their values are random unless a key such as `mask` says otherwise.
{}
# Each combination of these is compared, module by module, with each sample alone on one rank.
matrix:
  seed: [0]
  dtype: [float32, bfloat16]
  batch: [1, 2]
  patch: [none]  # a change that should not alter the result, such as fused_qkv or math_attention
  layout:
{})";

constexpr const char* kCheckpointLines = R"(  weights: {}  # with its config.json

# The reference also runs in higher precision, which for float32 takes 8 bytes per weight.
# If that does not fit one GPU:
# reference: {{device: cpu}}
)";

std::string layouts_for(int64_t heads) {
  std::string text = "    - {}  # one rank\n";
  // More ranks than this would not start on a laptop.
  constexpr int kWidest = 8;
  int degree = 2;
  while (degree <= kWidest && heads % degree != 0) ++degree;
  if (degree <= kWidest) {
    text += fmt::format("    - {{tp: {}}}  # linears sharded; tp times ulysses must divide the {} heads\n",
                        degree, heads);
    text += fmt::format("    - {{ulysses: {}}}  # tokens sharded, and exchanged for heads in attention\n",
                        degree);
  }
  return text +
         "    - {sp: 2}  # tokens sharded, keys and values gathered\n"
         "    - {ring: 2}  # tokens sharded, keys and values passed around a ring\n";
}

std::string case_text(const Family& family, const std::string& model_lines, Config config,
                      const Location& where) {
  if (!family.starter.inputs_for) {
    throw InputError({}, fmt::format("the family '{}' has no starter case", family.name));
  }
  ConfigReader reader(std::move(config), where);
  const auto [inputs, heads] = family.starter.inputs_for(reader);
  return fmt::format(fmt::runtime(kCase), family.name, model_lines, inputs, layouts_for(heads));
}

std::string case_for(const Family& family) {
  std::string lines = "  weights: random  # or a checkpoint folder\n";
  lines += fmt::format("  config:  # the arguments of {}; any left out has its default\n", family.class_name);
  Config config;
  for (const auto& item : family.starter.small_config.items()) {
    const Json& value = item.value();
    config[item.key()] = {value};
    std::vector<std::string> parts;
    for (const Json& part : value) parts.push_back(part.dump());
    lines += fmt::format("    {}: {}\n", item.key(),
                         value.is_array() ? fmt::format("[{}]", fmt::join(parts, ", ")) : value.dump());
  }
  return case_text(family, lines, config, {});
}

const Family& family_of(const Located<fs::path>& weights) {
  const Config stored = checkpoint_config(weights);
  const auto found = stored.find("_class_name");
  if (found == stored.end()) {
    throw InputError(
        weights.where,
        "no config.json names this checkpoint's `_class_name`; start from `lockstep init FAMILY`, "
        "and set `model.weights` and `model.config`");
  }
  std::vector<std::string> classes;
  for (const Family& family : families()) {
    if (found->second.value == Json(family.class_name)) return family;
    classes.push_back(family.class_name);
  }
  throw InputError(found->second.where,
                   fmt::format("no built-in family is a {}; there are {}", json_text(found->second.value),
                               fmt::join(classes, ", ")));
}

std::string case_for_checkpoint(const std::string& path) {
  // The path is absolute because the user may save the case in any folder.
  const Located<fs::path> weights{fs::canonical(path), {path}};
  open_checkpoint(weights);
  const Family& family = family_of(weights);
  const std::string lines =
      fmt::format(fmt::runtime(kCheckpointLines), json_text(escape_variables(weights.value.string())));
  return case_text(family, lines, effective_config({.checkpoint = weights}, {}), weights.where);
}

int init(const std::string& model) {
  std::vector<std::string> names;
  for (const Family& family : families()) {
    names.push_back(family.name);
    if (family.name != model) continue;
    print_output(case_for(family));
    return 0;
  }
  if (std::error_code ignored; !fs::is_directory(model, ignored)) {
    throw InputError({}, fmt::format("'{}' is neither a family nor a checkpoint folder{}", model,
                                     suggestion(model, names)));
  }
  print_output(case_for_checkpoint(model));
  return 0;
}

}  // namespace

Subcommand init_subcommand() {
  const auto model = std::make_shared<std::string>();
  return {.name = "init",
          .summary = "Print a starter case for a model family or a checkpoint",
          .footer = "Example:\n  lockstep init qwen_image > my-case.yaml",
          .arguments = {argument::text("model", "FAMILY|CHECKPOINT", *model,
                                       "A built-in family's name, or a diffusers checkpoint folder")},
          .run = [model](const std::string&) { return init(*model); }};
}

}  // namespace lockstep

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "cases/paths.h"
#include "cli/output.h"
#include "cli/subcommand.h"
#include "family/family.h"
#include "inputs/checkpoint.h"
#include "inputs/checkpoint_files.h"
#include "inputs/weights.h"
#include "os/document.h"
#include "os/file_io.h"
#include "os/installation.h"
#include "os/process.h"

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

struct InitOptions {
  std::string source;
  std::vector<std::string> command;
  std::string out;
  std::string model;
  bool as_command = false;
};

bool is_family_or_folder(const std::string& word) {
  std::error_code ignored;
  return std::ranges::count(families(), word, &Family::name) > 0 || fs::is_directory(word, ignored);
}

std::string case_for_source(const std::string& source) {
  std::vector<std::string> names;
  for (const Family& family : families()) {
    if (family.name == source) return case_for(family);
    names.push_back(family.name);
  }
  if (is_family_or_folder(source)) return case_for_checkpoint(source);
  throw InputError({}, fmt::format("'{}' is neither a family nor a checkpoint folder{}", source,
                                   suggestion(source, names)));
}

// python/lockstep/init/main.py does the rest, and its exit code becomes this program's.
[[noreturn]] void init_from_script(const InitOptions& options) {
  Command python{{python_interpreter(""), python_package() / "serve.py", "--init", options.out, options.model,
                  options.as_command ? "command" : "auto"}};
  std::ranges::copy(options.command, std::back_inserter(python.words));
  restore_library_path();
  exec_command(python);
}

int init(InitOptions options) {
  // As for any command, "--" may also stand before a positional argument.
  if (options.source.empty() && options.command.size() == 1 && is_family_or_folder(options.command[0]))
    options.source = std::exchange(options.command, {})[0];
  if (options.source.empty() == options.command.empty())
    throw InputError({},
                     "give a family, a checkpoint folder, or `--` and a command; see `lockstep init --help`");
  if (options.command.empty() && (options.as_command || !options.model.empty()))
    throw InputError({}, "--model and --command apply only to a script");
  if (std::error_code ignored; fs::exists(fs::symlink_status(options.out, ignored)))
    throw InputError({}, fmt::format("{} exists already, and init overwrites no file", options.out));
  try {
    if (!options.command.empty()) init_from_script(options);
    const std::string text = case_for_source(options.source);
    if (options.out.empty()) {
      print_output(text);
    } else {
      replace_file(options.out, text);
    }
  } catch (const std::system_error& error) {
    throw InputError({}, error.what());
  }
  return 0;
}

}  // namespace

Subcommand init_subcommand() {
  const auto options = std::make_shared<InitOptions>();
  Argument source = argument::text("source", "FAMILY|CHECKPOINT", options->source,
                                   "A built-in family's name, or a diffusers checkpoint folder");
  source.may_be_left_out = true;
  return {.name = "init",
          .summary = "Print a first case for a script, a model family or a checkpoint",
          .footer =
              "The words after -- are a script's command, which init runs once.\n\n"
              "Example:\n  lockstep init -- python infer.py > my-case.yaml\n"
              "  lockstep init qwen_image > my-case.yaml",
          .arguments =
              {
                  source,
                  argument::text("--out", "FILE", options->out, "Write the case to this new file"),
                  argument::text("--model", "CLASS", options->model,
                                 "The script's model to check (default: the one that does most of the work)"),
                  argument::flag("--command", options->as_command,
                                 "Write a case that runs the whole script, not only its model's class"),
              },
          .run = [options](const std::string&) { return init(*options); },
          .after_dashes = &options->command};
}

}  // namespace lockstep

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "cases/built_in_patches.h"
#include "cases/patch_precision.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

// In the order of Rule.
const Names& rule_names() {
  static const Names names{"calibrated", "allclose", "bitwise"};
  return names;
}

const std::string& rule_name(Rule rule) { return rule_names().at(static_cast<size_t>(rule)); }

struct ParsedCheck {
  Check check;
  // False if the rule is invalid. Keys are then not checked against the rule.
  bool rule_known = true;
};

// Overrides `base` with the keys of `node`.
ParsedCheck read_check(Reader& reader, const Node* node, ParsedCheck base) {
  const Fields fields(reader, node, "'check'",
                      {"rule", "factor", "rtol", "atol", "ignore", "min_compared", "float32_twin",
                       "repeatable", "warm_up", "noise"});
  Check& check = base.check;
  if (const auto name = reader.choice(fields.get("rule"), "rule", {rule_names()})) {
    const auto rule = static_cast<Rule>(std::ranges::find(rule_names(), *name) - rule_names().begin());
    if (rule != check.rule) check.factor = check.rtol = check.atol = std::nullopt;
    check.rule = rule;
    base.rule_known = true;
  } else if (fields.get("rule") != nullptr || fields.may_be_misspelled("rule")) {
    base.rule_known = false;
  }

  const auto key_for_rule = [&](Rule rule, const std::string& key) -> const Node* {
    const Node* found = fields.get(key);
    if (found == nullptr || rule == check.rule || !base.rule_known) return found;
    reader.fail(found->key_at, fmt::format("'{}' has no effect under the rule '{}'; it belongs to '{}'", key,
                                           rule_name(check.rule), rule_name(rule)));
    return nullptr;
  };
  const auto tolerance = [&](const std::string& key) {
    return reader.number(key_for_rule(Rule::allclose, key), "a number of at least 0",
                         [](double x) { return x >= 0; });
  };
  if (const auto factor = reader.number(key_for_rule(Rule::calibrated, "factor"), "a number above 0",
                                        [](double x) { return x > 0; })) {
    check.factor = factor;
  }
  if (const auto rtol = tolerance("rtol")) check.rtol = rtol;
  if (const auto atol = tolerance("atol")) check.atol = atol;
  if (const Node* ignore = fields.get("ignore")) check.ignore = reader.texts(ignore);
  check.min_compared = reader
                           .number(fields.get("min_compared"), "a share from 0 to 1",
                                   [](double x) { return x >= 0 && x <= 1; })
                           .value_or(check.min_compared);
  check.float32_twin =
      reader.boolean(key_for_rule(Rule::calibrated, "float32_twin")).value_or(check.float32_twin);
  check.repeatable = reader.boolean(fields.get("repeatable")).value_or(check.repeatable);
  check.warm_up = reader.boolean(fields.get("warm_up")).value_or(check.warm_up);
  if (const auto noise =
          reader.choice(key_for_rule(Rule::calibrated, "noise"), "noise", {{"auto", "jitter"}}))
    check.noise = *noise == "jitter" ? Noise::jitter : Noise::automatic;
  return base;
}

std::optional<ErrorBudget> read_budget(Reader& reader, const Node* node) {
  if (node == nullptr) return std::nullopt;
  if (!node->is_mapping() || node->children.empty()) {
    reader.reject(*node, "a budget, such as {relative_error: 0.05}, {cosine: 0.99} or {psnr: 30}");
    return std::nullopt;
  }
  const Fields fields(reader, node, "'approximate'", {"relative_error", "cosine", "psnr"});
  const auto limit = [&](const std::string& key, const std::string& expected, bool (*fits)(double)) {
    return reader.number(fields.written(key), expected, fits);
  };
  return ErrorBudget{limit("relative_error", "a number above 0", [](double x) { return x > 0; }),
                     limit("cosine", "a number above 0 and below 1", [](double x) { return x > 0 && x < 1; }),
                     limit("psnr", "decibels, above 0", [](double x) { return x > 0; })};
}

template <typename T, typename Key = std::identity>
void append_missing(std::vector<T>& list, const std::vector<T>& added, Key key = {}) {
  for (const T& item : added) {
    if (std::ranges::count(list, std::invoke(key, item), key) == 0) list.push_back(item);
  }
}

bool has_call(const Patch& patch, const std::string& function, const Json& options) {
  for (size_t i = 0; i < patch.python.size(); ++i) {
    if (patch.python[i] == function && patch.options[i] == options) return true;
  }
  return false;
}

// Adds the effects of `used` to `patch`. Its `check` is not inherited.
void merge_patch(Patch& patch, const Patch& used) {
  append_missing(patch.built_in, used.built_in);
  append_missing(patch.dense, used.dense, &Located<std::string>::value);
  for (size_t i = 0; i < used.python.size(); ++i) {
    if (has_call(patch, used.python[i], used.options[i])) continue;
    patch.python.push_back(used.python[i]);
    patch.options.push_back(used.options[i]);
  }
  append_missing(patch.compile, used.compile, &Located<std::string>::value);
  std::ranges::copy(used.args, std::back_inserter(patch.args));
  for (const auto& [name, value] : used.env) patch.env[name] = value;
  if (used.autocast) patch.autocast = used.autocast;
  if (!patch.approximate) patch.approximate = used.approximate;
  if (used.precision) patch.precision = computes_in({.precision = patch.precision}, *used.precision);
}

// "GLOB" or "GLOB:method".
std::vector<Located<std::string>> read_compile(Reader& reader, const Node* node) {
  std::vector<Located<std::string>> entries;
  for (const Node& item : reader.one_or_more(node)) {
    const auto entry = reader.text(&item);
    if (!entry) continue;
    const size_t colon = entry->find(':');
    if (colon != std::string::npos &&
        (colon + 1 == entry->size() || entry->find_first_of(":*. ", colon + 1) != std::string::npos)) {
      reader.reject(item, "a glob of modules, or one followed by ':' and a method's name");
    } else {
      entries.push_back({*entry, item.at.location()});
    }
  }
  return entries;
}

class PatchReader {
 public:
  PatchReader(Reader& reader, const Fields& top, const Scope& names, const Scope& layout_axes)
      : reader_(reader),
        names_(names),
        layout_axes_(layout_axes),
        section_(top.get("patches")),
        check_(read_check(reader, top.get("check"), {{}, !top.may_be_misspelled("check")})) {}

  std::map<std::string, Patch> read_all() {
    done_[kNoPatch] = {.check = check_.check};
    for (const BuiltInPatch& patch : built_in_patches()) {
      done_[std::string(patch.name)] = {.built_in = {std::string(patch.name)}, .check = check_.check};
    }
    const auto entries = reader_.entries(section_);
    for (const Node& entry : entries) {
      if (done_.contains(entry.key)) {
        reader_.fail(entry.key_at, in_quotes(entry.key) + " is a built-in patch; choose another name");
      } else {
        reader_.check_name(entry.key_at.location(), "a patch", entry.key, ",=");
      }
    }
    for (const Node& entry : entries) patch(entry.key);
    return std::move(done_);
  }

 private:
  const Patch& patch(const std::string& name) {
    if (const auto found = done_.find(name); found != done_.end()) return found->second;
    const size_t failures = reader_.failures();
    const Fields fields(reader_, section_->find(name), "patch " + in_quotes(name),
                        {"dense", "python", "env", "compile", "autocast", "precision", "use", "check",
                         "unverifiable", "args", "approximate", "options"});
    Patch result{.check = read_check(reader_, fields.get("check"), check_).check,
                 .unverifiable = reader_.boolean(fields.get("unverifiable")).value_or(false)};
    for (const Node& item : reader_.one_or_more(fields.get("dense"))) {
      if (const auto glob = reader_.text(&item)) result.dense.push_back({*glob, item.at.location()});
    }
    const std::vector half_types{DType::bfloat16, DType::float16};
    result.compile = read_compile(reader_, fields.get("compile"));
    result.autocast = reader_.dtype(fields.get("autocast"), half_types);
    result.precision = reader_.dtype(fields.get("precision"), half_types);
    result.approximate = read_budget(reader_, fields.written("approximate"));
    open_.push_back(name);
    for (const Node& item : reader_.one_or_more(fields.get("use"))) {
      const auto used = reader_.choice(&item, "patch", names_);
      if (!used) continue;
      if (const auto start = std::ranges::find(open_, *used); start != open_.end()) {
        reader_.fail(item.at, fmt::format("patches can't use each other in a circle: {} -> {}",
                                          fmt::join(start, open_.end(), " -> "), *used));
      } else {
        use(result, patch(*used), item);
      }
    }
    open_.pop_back();
    // These come after the patches in `use`, so that they can build on those and override their variables.
    if (const Node* function = fields.get("python")) {
      result.python.push_back(read_target(reader_, function));
      result.options.push_back(Json::object());
    }
    if (reader_.failures() == failures) read_options(fields, result);
    for (auto& [key, value] : read_variables(reader_, fields.get("env"))) result.env[key] = std::move(value);
    result.args = joined(result.args, read_words(reader_, fields.get("args"), layout_axes_));
    return done_[name] = std::move(result);
  }

  // A patch without a function of its own overrides the options of the one that it uses.
  void read_options(const Fields& fields, Patch& result) {
    const Node* options = fields.get("options");
    if (reader_.entries(options).empty()) return;
    if (fields.get("python") != nullptr || result.python.size() == 1) {
      result.options.back().update(reader_.json(*options));
    } else {
      reader_.fail(options->key_at,
                   fmt::format("'options' are keyword arguments for one 'python' function, and this patch {}",
                               result.python.empty() ? "has none" : "uses several"));
    }
  }

  void use(Patch& result, const Patch& used, const Node& item) {
    if (result.autocast && used.autocast && result.autocast != used.autocast) {
      reader_.fail(item.at, fmt::format("a patch can't autocast to both {} and {}", name_of(*result.autocast),
                                        name_of(*used.autocast)));
    }
    merge_patch(result, used);
  }

  Reader& reader_;
  const Scope& names_;
  const Scope& layout_axes_;
  const Node* section_;
  ParsedCheck check_;
  std::map<std::string, Patch> done_;
  // The chain of `use` being expanded, to detect cycles.
  Names open_;
};

}  // namespace

Scope patch_names(const Fields& top) {
  const Node* patches = top.get("patches");
  Scope scope{{kNoPatch}, patches == nullptr ? !top.may_be_misspelled("patches") : patches->is_mapping()};
  for (const BuiltInPatch& patch : built_in_patches()) scope.names.emplace_back(patch.name);
  if (patches == nullptr || !patches->is_mapping()) return scope;
  for (const Node& entry : patches->children) scope.names.push_back(entry.key);
  return scope;
}

std::map<std::string, Patch> read_patches(Reader& reader, const Fields& top, const Scope& names,
                                          const Scope& layout_axes) {
  return PatchReader(reader, top, names, layout_axes).read_all();
}

}  // namespace lockstep

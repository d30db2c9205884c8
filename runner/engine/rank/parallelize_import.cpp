#include "rank/parallelize_import.h"

#include <fmt/format.h>

#include <optional>
#include <string_view>

#include "inputs/subject.h"

namespace lockstep {
namespace {

// Returns what the model raised. A crash, or a lack of memory or disk, is thrown on.
std::optional<SubjectFailed> raised_by(const std::function<void(bool)>& attempt, bool imports) {
  try {
    attempt(imports);
    return std::nullopt;
  } catch (const SubjectFailed& error) {
    const FailureCause cause = error.cause();
    if (error.died() || (cause != FailureCause::other && cause != FailureCause::rejected_inputs)) throw;
    return error;
  }
}

}  // namespace

bool has_unused_parallelize(const ModelSpec& model, const Layout& layout) {
  return model.python && model.has_own_parallelize() && layout == Layout() &&
         source_of(model.python->parallelize) != source_of(model.python->model);
}

Case without_parallelize(Case test_case) {
  test_case.model.python.value().parallelize.clear();
  return test_case;
}

void import_only_if_needed(bool may_need, const std::function<void(bool imports)>& attempt) {
  if (!may_need) {
    attempt(false);
    return;
  }
  const std::optional<SubjectFailed> plain = raised_by(attempt, false);
  if (!plain) return;
  if (!raised_by(attempt, false)) throw SubjectFailed(*plain);
  fmt::print(stderr, "trying again with the file of 'parallelize' imported, after: {}\n", plain->what());
  const std::optional<SubjectFailed> imported = raised_by(attempt, true);
  if (!imported) return;
  if (std::string_view(imported->what()).starts_with(plain->what())) throw SubjectFailed(*imported);
  throw SubjectFailed(
      fmt::format("{}; with the file of 'parallelize' imported: {}", plain->what(), imported->what()), false,
      imported->cause());
}

}  // namespace lockstep

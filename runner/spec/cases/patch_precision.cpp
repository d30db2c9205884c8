#include "cases/patch_precision.h"

#include <fmt/format.h>

namespace lockstep {
namespace {

constexpr std::string_view kForOracle = ",wide";

DType coarser_of(DType a, DType b) { return epsilon_of(b) > epsilon_of(a) ? b : a; }

std::string autocast_alone(DType dtype) { return fmt::format("{},autocast={}", kNoPatch, name_of(dtype)); }

Patch at_full_precision(Patch patch) {
  // The patch's Python functions lower the precision, and there is no way to turn that off.
  if (patch.precision) {
    patch.python.clear();
    patch.options.clear();
  }
  patch.autocast = patch.precision = std::nullopt;
  patch.compile.clear();
  return patch;
}

// Returns the name of the derived patch with this suffix if there is one, and otherwise `patch`.
std::string derived_or_same(const Case& test_case, const std::string& patch, std::string_view suffix) {
  const std::string derived = patch + std::string(suffix);
  return test_case.patches.contains(derived) ? derived : patch;
}

}  // namespace

DType computes_in(const Patch& patch, DType dtype) {
  return coarser_of(coarser_of(dtype, patch.precision.value_or(dtype)), patch.autocast.value_or(dtype));
}

DType Precisions::coarser() const { return coarser_of(reference, variant); }

Precisions precisions_of(const Case& test_case, const Cell& cell) {
  return {computes_in(test_case.patches.at(reference_patch(test_case, cell.patch)), cell.dtype),
          computes_in(test_case.patches.at(cell.patch), cell.dtype)};
}

Case with_derived_patches(Case test_case) {
  const Patch& reference = test_case.patches.at(test_case.reference.patch);
  std::map<std::string, Patch> derived;
  for (const auto& [name, patch] : test_case.patches) {
    if (patch.is_derived) continue;
    if (patch.autocast) derived[autocast_alone(*patch.autocast)].autocast = patch.autocast;
    if (patch.autocast || patch.precision || !patch.compile.empty())
      derived[name + std::string(kForOracle)] = at_full_precision(patch);
    if (!patch.autocast && !reference.autocast) continue;
    Patch& twin = derived[name + std::string(kAutocastOff)] = patch;
    twin.autocast.reset();
    twin.autocast_off = true;
    // Only the combination's own run has to show that the patch has an effect.
    twin.unverifiable = true;
  }
  for (auto& [name, patch] : derived) patch.is_derived = true;
  test_case.patches.merge(derived);
  return test_case;
}

std::string twin_patch(const Case& test_case, const std::string& patch) {
  return derived_or_same(test_case, patch, kAutocastOff);
}

std::string reference_patch(const Case& test_case, const std::string& patch) {
  const std::string& own = test_case.reference.patch;
  return test_case.patches.at(patch).autocast_off ? twin_patch(test_case, own) : own;
}

std::string oracle_patch(const Case& test_case, const std::string& patch) {
  return derived_or_same(test_case, patch, kForOracle);
}

std::string control_patch(const Case& test_case, const std::string& patch) {
  const Patch& own = test_case.patches.at(patch);
  const bool does_more =
      !own.built_in.empty() || !own.dense.empty() || !own.python.empty() || !own.env.empty();
  return own.autocast && does_more ? autocast_alone(*own.autocast) : kNoPatch;
}

}  // namespace lockstep

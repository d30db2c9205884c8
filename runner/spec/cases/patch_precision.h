#pragma once

#include <string>

#include "cases/case.h"

// A patch can compute in lower precision than its combination's dtype (`autocast`, `precision`). These
// functions choose the patches for the related runs: the reference, the oracle and the float32 twin.
namespace lockstep {

// Returns the least precise of `dtype` and the patch's `precision` and `autocast`.
DType computes_in(const Patch& patch, DType dtype);

// The dtypes that the two sides of a comparison compute in.
struct Precisions {
  DType reference = DType::float32;
  DType variant = DType::float32;

  DType coarser() const;
};

// `cell` is the variant's cell.
Precisions precisions_of(const Case& test_case, const Cell& cell);

// Adds the derived patches whose names the functions below return. Each name contains a comma, so it can't
// collide with a patch that the case defines.
Case with_derived_patches(Case test_case);

// Returns the patch for a float32 twin: `patch` with autocast off, for both the twin and its reference.
std::string twin_patch(const Case& test_case, const std::string& patch);
// Returns the patch of the reference that a run with `patch` is compared with.
std::string reference_patch(const Case& test_case, const std::string& patch);
// Returns `patch` without the parts that would stop an oracle from computing in higher precision.
std::string oracle_patch(const Case& test_case, const std::string& patch);
// Returns the patch to compare with in order to verify that `patch` has an effect: no patch, or only its
// autocast.
std::string control_patch(const Case& test_case, const std::string& patch);

// The suffix of a twin's patch name and of its reference's id. To test for such a patch, read
// Patch::autocast_off.
inline constexpr std::string_view kAutocastOff = ",autocast=off";

}  // namespace lockstep

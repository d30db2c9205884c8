#pragma once

#include <string>

#include "cases/case.h"

// What a patch that computes in less than its combination's dtype means for the runs around it.
namespace lockstep {

// The coarsest of `dtype` and the patch's `precision` and `autocast`.
DType computes_in(const Patch& patch, DType dtype);

// What the two sides of a comparison compute in.
struct Precisions {
  DType reference = DType::float32;
  DType variant = DType::float32;

  DType coarser() const;
};

// For a variant's cell.
Precisions precisions_of(const Case& test_case, const Cell& cell);

// Adds the patches that the functions below name. Their names have a comma, which a case's own cannot.
Case with_derived_patches(Case test_case);

// The patch of a float32 twin: `patch` with autocast off, for it and for its reference.
std::string twin_patch(const Case& test_case, const std::string& patch);
// The patch of the reference that a run with `patch` is compared with.
std::string reference_patch(const Case& test_case, const std::string& patch);
// `patch`, less whatever would keep an oracle from computing in wide arithmetic.
std::string oracle_patch(const Case& test_case, const std::string& patch);
// What `patch` must differ from to have changed something: no patch, or its autocast alone.
std::string plainer_patch(const Case& test_case, const std::string& patch);

// What the name of a twin's patch, and the id of its reference, end in. To ask, read Patch::autocast_off.
inline constexpr std::string_view kAutocastOff = ",autocast=off";

}  // namespace lockstep

#pragma once

#include <map>
#include <string>
#include <vector>

#include "align/tap_rows.h"
#include "compare/aligner.h"

namespace lockstep {

// The name of a tap's first call: "attn[1]" for "attn#3[1]".
std::string first_call_of(const std::string& tap);

// Reads the reference's calls of a module, with their padding.
class ReferenceCalls {
 public:
  // The arguments must outlive this object.
  ReferenceCalls(StoredTaps& reference, const Aligner& aligner, const Comparison& comparison);

  // The names of all calls of the tap's module, for the same one of its results.
  const std::vector<std::string>& names(const std::string& tap) const;
  // One call, for those of `samples` that have it.
  std::vector<ReferenceTap> read(const std::string& tap, Range samples) const;
  // The calls of the piece's module, up to about `max_bytes`. Those that are still to be compared come first,
  // and with `all_uncompared` they have no limit.
  std::vector<ReferenceTap> read_all(const TapPiece& piece, size_t max_bytes, bool all_uncompared) const;

 private:
  StoredTaps& reference_;
  const Aligner& aligner_;
  const Comparison& comparison_;
  // By first_call_of().
  std::map<std::string, std::vector<std::string>> names_;
};

}  // namespace lockstep

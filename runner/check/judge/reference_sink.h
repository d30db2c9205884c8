#pragma once

#include <memory>

#include "judge/piece_sink.h"
#include "judge/tap_writer.h"

namespace lockstep {

// Assembles and stores the taps of a reference, an oracle or a jitter run. It throws std::runtime_error if
// the ranks disagree, or if a reference's outputs are missing, all constant or not finite, because agreeing
// with that would prove nothing. `padding` has the reference's trimmed taps. `writer` must outlive the
// result.
std::unique_ptr<PieceSink> make_reference_sink(const Case& test_case, const Cell& cell, Role role,
                                               PaddingFinder padding, TapWriter& writer);

std::string why_constant_is_no_test(const std::string& output);

}  // namespace lockstep

#include "rank/padding_probe.h"

#include <algorithm>
#include <cstdio>

#include "cases/patch_precision.h"
#include "compare/aligner.h"
#include "inputs/warm_up.h"
#include "taps/intervening_sink.h"
#include "taps/tap_exchange.h"

namespace lockstep {
namespace {

std::vector<int64_t> trials_for(const Dim& dim, const Case& test_case) {
  std::vector<int64_t> trials = PaddingFinder::samples_to_trim(dim, test_case.samples);
  // The warm-up request may have a length that no sample has.
  if (!trials.empty() && std::ssize(dim.lengths) > test_case.samples && warm_up_shift(test_case) > 0)
    trials.push_back(test_case.samples);
  return trials;
}

}  // namespace

PaddingFinder probe_padding(const Case& test_case, const Case& reference, const Cell& cell, RunGroup& group,
                            const Interventions& interventions,
                            const std::function<std::unique_ptr<Subject>()>& load) {
  PaddingFinder finder(precisions_of(reference, cell).coarser());
  const Preset& preset = reference.presets.at(cell.preset);
  if (!test_case.uses_python() || !preset.input_function.empty()) return finder;
  // Several ranks cannot continue after one has raised, so they try trimming only if the case trims anyway.
  if (group.size() > 1 && std::ranges::count(test_case.matrix.trims, true) == 0) return finder;

  const Aligner aligner(
      {cell, reference.samples, preset.dims, reference.model.python.value_or(PythonSpec()).placements});
  for (const Dim& dim : preset.dims) {
    const std::vector<int64_t> trials = trials_for(dim, test_case);
    if (trials.empty()) continue;
    const auto receive = [&](size_t /*index*/, const std::vector<RankPiece>& pieces) {
      if (std::ssize(pieces) != group.size()) return;
      const Assembly assembly =
          reference.model.is_python() ? aligner.as_declared(pieces).assembly : assemble(pieces);
      if (assembly.versions.size() == 1)
        finder.add_trimmed(dim, pieces.front().piece.samples.begin, pieces.front().piece.name,
                           assembly.versions.front().whole);
    };
    TapExchange taps(group, group.size(), reference.taps,
                     [&](const std::vector<AnnouncedTap>& all) { deliver_to_first(group, all, receive); });
    taps.rename(reference.model.rename_taps);
    // Enables a variant's probes, because their padding must be found too.
    InterveningSink sink(taps, interventions);
    const std::unique_ptr<Subject> subject = load();
    try {
      for (const int64_t sample : trials) {
        const Range samples{sample, sample + 1};
        subject->forward(make_batch(preset, cell.seed, {cell.dtype}, samples, samples, dim.name), {&sink});
        taps.finish_batch();
      }
    } catch (const SubjectFailed&) {
      if (group.size() > 1) throw;
      std::fprintf(
          stderr,
          "that error came from a trial with '%s' trimmed; its padding will be compared like the rest\n",
          dim.name.c_str());
    }
  }
  return finder;
}

}  // namespace lockstep

#include "rank/padding_probe.h"

#include <algorithm>
#include <cstdio>

#include "compare/inference.h"
#include "taps/intervening_sink.h"
#include "taps/tap_exchange.h"

namespace lockstep {

PaddingFinder probe_padding(const Case& test_case, const Case& own, const Cell& cell, RunGroup& team,
                            const Interventions& interventions,
                            const std::function<std::unique_ptr<Subject>()>& load) {
  PaddingFinder finder;
  const Preset& preset = own.presets.at(cell.preset);
  if ((!test_case.model.python && !own.model.python) || !preset.input_function.empty()) return finder;
  // Several ranks can't carry on once one has raised, so they try only what the case asks for anyway.
  if (team.size() > 1 && std::ranges::count(test_case.matrix.trims, true) == 0) return finder;

  const Aligner aligner({cell, own.samples, preset.dims, own.model.python.value_or(PythonSpec()).placements});
  for (const Dim& dim : preset.dims) {
    const std::optional<int64_t> sample = PaddingFinder::sample_to_trim(dim, own.samples);
    if (!sample) continue;
    const auto receive = [&](size_t /*index*/, const std::vector<RankPiece>& pieces) {
      if (std::ssize(pieces) != team.size()) return;
      const Assembly assembly = own.model.python ? aligner.as_declared(pieces).assembly : assemble(pieces);
      if (assembly.versions.size() == 1)
        finder.add_trimmed(dim, *sample, pieces.front().piece.name, assembly.versions.front().whole);
    };
    TapExchange taps(team, team.size(), own.taps,
                     [&](const std::vector<AnnouncedTap>& all) { deliver_to_first(team, all, receive); });
    taps.rename(own.model.rename_taps);
    // What a variant is probed for has padding too.
    InterveningSink sink(taps, interventions, Role::variant);
    const Range samples{*sample, *sample + 1};
    const std::unique_ptr<Subject> subject = load();
    try {
      subject->forward(make_batch(preset, cell.seed, {cell.dtype}, samples, samples, dim.name), {&sink});
      taps.finish_batch();
    } catch (const SubjectFailed&) {
      if (team.size() > 1) throw;
      std::fprintf(stderr, "that was a trial with '%s' trimmed; its padding will be compared like the rest\n",
                   dim.name.c_str());
    }
  }
  return finder;
}

}  // namespace lockstep

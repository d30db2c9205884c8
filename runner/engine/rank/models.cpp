#include "rank/models.h"

#include "core/progress_marker.h"
#include "plan/check_case.h"

namespace lockstep {

std::unique_ptr<Subject> Models::load(const Case& test_case, const Cell& cell, Precision precision,
                                      RunGroup& team, at::Device device) {
  note_module("loading");
  if (!test_case.model.python) return built_in_.load(test_case, cell, precision, team, device);
  drop_weights();
  return python_.load(test_case, cell, precision, team, device.str());
}

void Models::check_weights_match(const Case& subject, const Case& reference, const Cell& cell, RunGroup& team,
                                 at::Device device) {
  const auto is_random = [](const ModelSpec& model) { return !model.checkpoint && !model.own_weights; };
  if (!is_random(subject.model) || !is_random(reference.model)) return;
  const WeightShapes theirs = weight_shapes(reference, cell, team, device);
  Cell unpatched = cell;
  unpatched.patch = kNoPatch;
  check_same_weights(theirs, weight_shapes(subject, unpatched, team, device));
}

WeightShapes Models::weight_shapes(const Case& test_case, const Cell& cell, RunGroup& team, at::Device device) {
  if (test_case.model.python) return python_.weight_shapes(test_case, cell, team, device.str());
  WeightShapes shapes;
  for (const auto& [name, weight] : blueprint_of(test_case, test_case.presets.at(cell.preset)).weights)
    shapes[renamed(test_case.model.rename, name)] = weight.shape;
  return shapes;
}

}  // namespace lockstep

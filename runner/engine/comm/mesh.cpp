#include "comm/mesh.h"

#include <fmt/format.h>

#include "comm/collective_watch.h"
#include "core/progress_marker.h"

namespace lockstep {

Mesh::Mesh(const Layout& layout, int rank, const Connect& connect) : layout_(layout) {
  for (size_t i = 0; i < kLayoutAxes.size(); ++i) {
    const std::string_view name = kLayoutAxes[i].name;
    lines_[i] = {name, layout.degree(name), layout.stride(name)};
  }
  lines_.back() = {"sequence", layout.token_shards(), layout.tp};

  for (Line& line : lines_) {
    line.index = rank / line.stride % line.degree;
    // Samples are independent, so dp needs no communicator.
    if (line.degree == 1 || &line == &this->line(Axis::dp)) continue;
    std::vector<int> members(line.degree);
    for (int i = 0; i < line.degree; ++i) members[i] = rank + ((i - line.index) * line.stride);
    line.communicator = &connect(members);
  }
}

int Mesh::sequence_index(Axis axis, int peer, int from) const {
  const int stride = line(axis).stride / layout_.tp;
  return from + ((peer - (from / stride % degree(axis))) * stride);
}

std::set<std::string> Mesh::axes_used() const {
  std::set<std::string> used;
  for (const Axis axis : {Axis::ring, Axis::ulysses, Axis::sp, Axis::tp}) {
    if (line(axis).is_used || (axis != Axis::tp && line(Axis::sequence).is_used))
      used.emplace(line(axis).name);
  }
  return used;
}

void Mesh::communicate(Axis axis, std::string_view collective,
                       const std::function<void(Communicator&)>& call) {
  ++collectives_;
  lines_.at(static_cast<size_t>(axis)).is_used = true;
  const std::string name = fmt::format("{} over {}", collective, line(axis).name);
  note_collective(name);
  CollectiveWatch::run(name, [&] { call(*line(axis).communicator); });
  note_collective("");
}

}  // namespace lockstep

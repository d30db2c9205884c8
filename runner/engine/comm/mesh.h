// The device mesh: one rank's coordinates in a layout, and its communicator along each axis.
#pragma once

#include <array>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "comm/communicator.h"
#include "core/layout.h"

namespace lockstep {

// `sequence` combines ring, ulysses and sp: it covers all the ranks that split one sample's tokens.
enum class Axis : uint8_t { dp, ring, ulysses, sp, tp, sequence };

class Mesh {
 public:
  // Returns the communicator for a subset of the layout's ranks. The communicator must outlive the mesh.
  using Connect = std::function<Communicator&(const std::vector<int>& members)>;

  // Collective over the layout's ranks.
  Mesh(const Layout& layout, int rank, const Connect& connect);

  const Layout& layout() const { return layout_; }
  // The number of ranks along an axis, and this rank's position among them.
  int degree(Axis axis) const { return line(axis).degree; }
  int index(Axis axis) const { return line(axis).index; }
  // Takes the rank whose `sequence` index is `from`, sets its position along `axis` (ring, ulysses or sp) to
  // `peer`, and returns the resulting `sequence` index.
  int sequence_index(Axis axis, int peer, int from) const;

  // Runs `call` on the communicator of `axis`, whose degree must be above 1. The call counts in
  // collectives(), and `collective` names it in profiles and failure messages.
  void communicate(Axis axis, std::string_view collective, const std::function<void(Communicator&)>& call);
  int64_t collectives() const { return collectives_; }
  // The layout axes that those calls have spanned.
  std::set<std::string> axes_used() const;

 private:
  struct Line {
    std::string_view name;
    int degree = 1;
    int stride = 1;
    int index = 0;
    Communicator* communicator = nullptr;
    bool is_used = false;
  };

  const Line& line(Axis axis) const { return lines_.at(static_cast<size_t>(axis)); }

  Layout layout_;
  std::array<Line, kLayoutAxes.size() + 1> lines_;
  int64_t collectives_ = 0;
};

}  // namespace lockstep

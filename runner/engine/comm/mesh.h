#pragma once

#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "comm/communicator.h"
#include "core/layout.h"

namespace lockstep {

// `sequence` is ring, ulysses and sp taken as one: all the ranks that split a sample's tokens.
enum class Axis : uint8_t { dp, ring, ulysses, sp, tp, sequence };

// One rank's place in a layout, and its communicator along each axis.
class Mesh {
 public:
  // Gives the communicator of some of the layout's ranks. It must outlive the mesh.
  using Connect = std::function<Communicator&(const std::vector<int>& members)>;

  // Collective over the layout's ranks.
  Mesh(const Layout& layout, int rank, const Connect& connect);

  const Layout& layout() const { return layout_; }
  int degree(Axis axis) const { return line(axis).degree; }
  int index(Axis axis) const { return line(axis).index; }
  // Where the rank at `from` along `sequence` lands when it moves to `peer` along one of its three axes.
  int sequence_index(Axis axis, int peer, int from) const;

  // Runs `call` on the communicator of an axis whose degree is above 1, and accounts for it.
  void communicate(Axis axis, std::string_view collective, const std::function<void(Communicator&)>& call);
  int64_t collectives() const { return collectives_; }

 private:
  struct Line {
    std::string_view name;
    int degree = 1;
    int stride = 1;
    int index = 0;
    Communicator* communicator = nullptr;
  };

  const Line& line(Axis axis) const { return lines_.at(static_cast<size_t>(axis)); }

  Layout layout_;
  std::array<Line, kLayoutAxes.size() + 1> lines_;
  int64_t collectives_ = 0;
};

}  // namespace lockstep

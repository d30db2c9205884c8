#pragma once

#include <string>
#include <vector>

#include "os/file_io.h"
#include "pyworker/python_weights.h"

namespace lockstep {

// One copy of a model's weights in memory, which all ranks of a host share and their workers map. A rank
// keeps its latest, so weights are drawn or read once for all combinations of a seed and dtype.
//
// The memory is an anonymous file, so that it is freed however the ranks end. A rank finds it by name among
// its neighbours' descriptors in /proc, which needs no collective: the reference and the oracle run at the
// same time in different groups. A rank that cannot see its neighbours there makes its own copy.
class SharedWeights {
 public:
  // `processes` are the ranks of this host, in the same order on each.
  explicit SharedWeights(std::vector<int> processes) : processes_(std::move(processes)) {}

  // Fills in the weights that no rank has yet. Returns the `offset`, `dtype` and `shape` of each supplied
  // one.
  Json load(const PythonWeights& weights);
  int descriptor() const { return memory_.get(); }
  void drop();

 private:
  void open(const std::string& name, uint64_t size);

  std::vector<int> processes_;
  std::string name_;
  FileDescriptor memory_;
};

}  // namespace lockstep

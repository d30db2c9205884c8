#pragma once

// Builds and reads the JSON messages that a rank exchanges with python/lockstep/worker/session.py.

#include <string>
#include <vector>

#include "cases/case.h"
#include "comm/run_group.h"
#include "inputs/subject.h"
#include "pyworker/channel.h"

namespace lockstep {

struct WorkerDevice {
  // In PyTorch's spelling: "cpu", "cuda:1".
  std::string name;
  // True if any two ranks of the run share a GPU, which NCCL does not allow. The same on all of them.
  bool is_shared = false;
};

// The "build" request, without its `group` field.
Json build_request(const Case& test_case, const Cell& cell, Precision precision, const std::string& device);

// The names and degrees of the DeviceMesh. It has every axis that any layout of the case uses, so that the
// user's functions can rely on the same axes in every cell.
Json mesh_json(const Case& test_case, const Layout& layout);

// The ranks of a run, their rendezvous address and the back end of their process group. Collective. `listen`
// is called on rank 0, with whether all ranks share a host, and returns the port.
Json agree_on_group(RunGroup& group, const WorkerDevice& device, const std::function<int(bool)>& listen);

Json samples_json(Range samples);

// Appends the input tensors to `tensors`; the result refers to them by index.
Json inputs_json(const InputList& inputs, std::vector<Array>& tensors);

// Adds a worker's tap to `sink`. If that intervenes, the worker gets the tap's substitute as its reply,
// unless the tap `is_final`. A tap in a step that the case does not keep is only substituted.
void pass_on_tap(TapPiece piece, const Json& message, Channel& channel, TapSink& sink);
// Reads the fields about near ties from the reply to a forward.
void read_choices(const Json& reply, ForwardReport& report);
std::vector<ListedParameter> parameters_from(const Json& parameters);

}  // namespace lockstep

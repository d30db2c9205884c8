#include "rank/output_copies.h"

#include <cmath>

#include "compare/measure.h"
#include "pyworker/heartbeat.h"

namespace lockstep {
namespace {

class OutputSink final : public TapSink {
 public:
  OutputSink(Heartbeat& peers, std::vector<TapPiece>& outputs) : peers_(peers), outputs_(outputs) {}

  bool wants(std::string_view tap) const override { return is_output(tap); }
  void add(TapPiece piece) override {
    if (wants(piece.name)) outputs_.push_back(std::move(piece));
  }
  void meet_peers() override { peers_.meet_peers(); }

 private:
  Heartbeat& peers_;
  std::vector<TapPiece>& outputs_;
};

}  // namespace

void OutputChecksums::add(TapPiece piece) {
  if (is_output(piece.name)) checksums_.push_back(checksum(piece.values.bytes()));
  taps_.add(std::move(piece));
}

std::vector<uint64_t> Served::checksums() const {
  std::vector<uint64_t> all;
  all.reserve(outputs.size());
  for (const TapPiece& each : outputs) all.push_back(checksum(each.values.bytes()));
  return all;
}

std::vector<double> Served::distances_to(const Served& other) const {
  std::vector<double> errors(outputs.size(), HUGE_VAL);
  for (size_t i = 0; i < std::min(outputs.size(), other.outputs.size()); ++i) {
    const Array& a = outputs[i].values;
    const Array& b = other.outputs[i].values;
    if (a.shape() != b.shape() || a.dtype() != b.dtype()) continue;
    const double error = measure(a, b, std::nullopt, {}).relative_error;
    if (error > 0 || same_bits(a, b)) errors[i] = std::fmax(error, 0);
  }
  return errors;
}

Served serve_request(const Model& model, Subject& subject, RunGroup& group, int64_t batch,
                     ForwardOptions options, bool is_warm_up) {
  Served served;
  Heartbeat heartbeat(group);
  OutputSink sink(heartbeat, served.outputs);
  options.taps = &sink;
  served.report = model.forward(subject, group.rank(), model.batch(batch), std::move(options), is_warm_up);
  heartbeat.finish();
  return served;
}

}  // namespace lockstep

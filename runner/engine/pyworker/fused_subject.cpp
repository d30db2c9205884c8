#include "pyworker/fused_subject.h"

#include <fmt/format.h>

#include <algorithm>

#include "compare/weight_digests.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

// Holds the taps of a fused module's parts until it has them all.
class FusingSink final : public TapSink {
 public:
  FusingSink(TapSink* taps, const Fusion& fusion) : taps_(taps), fusion_(fusion) {}

  bool wants(std::string_view tap) const override { return taps_->wants(name_of(tap)); }
  bool wants_all() const override { return taps_->wants_all(); }
  void meet_peers() override { taps_->meet_peers(); }
  bool intervenes() const override { return taps_->intervenes(); }
  bool probes(std::string_view tap) const override { return taps_->probes(name_of(tap)); }
  // The forward cannot wait for the other parts, so each is jittered alone.
  std::optional<Array> substitute(const TapPiece& piece) override { return taps_->substitute(piece); }

  void add(TapPiece piece) override {
    const std::optional<Fusion::Part> part = fusion_.part(piece.name);
    if (!part) {
      taps_->add(std::move(piece));
    } else if (!is_probe(piece.name)) {
      add_part(*part, std::move(piece));
    } else if (part->index == 0) {
      // All parts have the same input.
      piece.name = part->fused;
      taps_->add(std::move(piece));
    }
  }

  // A gradient may stay incomplete, because a part need not get one.
  void finish() const {
    for (const auto& [key, parts] : waiting_) {
      if (is_forward(key.first))
        throw std::runtime_error(
            fmt::format("reference.fuse cannot make {}: the reference called {}, but not all other parts",
                        key.first, parts.begin()->second.name));
    }
  }

 private:
  std::string name_of(std::string_view tap) const {
    const std::optional<Fusion::Part> part = fusion_.part(tap);
    return part ? part->fused : std::string(tap);
  }

  void add_part(const Fusion::Part& part, TapPiece piece) {
    const std::pair key{part.fused, piece.samples.begin};
    std::map<size_t, TapPiece>& parts = waiting_[key];
    parts[part.index] = std::move(piece);
    if (parts.size() < part.count) return;
    TapPiece whole = parts.at(0);
    std::vector<Array> values;
    values.reserve(parts.size());
    for (const auto& each : parts) values.push_back(each.second.values);
    waiting_.erase(key);
    whole.name = part.fused;
    whole.values = fused_array(part.fused, values, part.axis);
    // A reference on several ranks shards each part separately.
    const auto dims = static_cast<int>(whole.values.shape().size());
    const int axis = (part.axis + dims) % dims;
    for (Spread& spread : whole.placement.spreads) {
      if (spread.kind != Spread::Kind::shard || (spread.axis + dims) % dims != axis) continue;
      spread.segments.clear();
      for (const Array& each : values) spread.segments.push_back(each.shape()[axis]);
    }
    taps_->add(std::move(whole));
  }

  TapSink* taps_;
  const Fusion& fusion_;
  // By fused name and first sample, and then by index.
  std::map<std::pair<std::string, int64_t>, std::map<size_t, TapPiece>> waiting_;
};

class FusedSubject final : public RemoteSubject {
 public:
  FusedSubject(std::unique_ptr<RemoteSubject> subject, Fusion fusion)
      : subject_(std::move(subject)), fusion_(std::move(fusion)) {}

  ForwardReport forward(const Batch& batch, const ForwardOptions& given) override {
    FusingSink sink(given.taps, fusion_);
    ForwardOptions options = given;
    if (options.taps != nullptr) options.taps = &sink;
    ForwardReport report = subject_->forward(batch, options);
    sink.finish();
    report.structure = fused_entries(report.structure, [](const auto& parts, int) { return parts.front(); });
    report.weights = fused_entries(report.weights, joined_digest);
    report.parameters = fused_parameters(report.parameters);
    report.backward_order = fused_order(report.backward_order);
    return report;
  }

  ParameterValues parameter(size_t index) override {
    const Joined& joined = parameters_.at(index);
    if (joined.indices.size() == 1) return subject_->parameter(joined.indices.front());
    std::vector<ParameterValues> parts;
    std::vector<Array> weights;
    weights.reserve(joined.indices.size());
    for (const size_t each : joined.indices)
      weights.push_back(parts.emplace_back(subject_->parameter(each)).weight);
    ParameterValues whole{fused_array(joined.name, weights, joined.axis)};
    for (const auto member : {&ParameterValues::gradient, &ParameterValues::update}) {
      if (std::ranges::none_of(parts, [&](const auto& part) { return (part.*member).has_value(); })) continue;
      std::vector<Array> values;
      values.reserve(parts.size());
      for (const ParameterValues& part : parts) {
        const std::optional<Array>& own = part.*member;
        values.push_back(own ? *own : Array::zeros(part.weight.dtype(), part.weight.shape()));
      }
      whole.*member = fused_array(joined.name, values, joined.axis);
    }
    return whole;
  }

  Batch own_inputs(int64_t sample) override { return subject_->own_inputs(sample); }
  Json about() const override { return subject_->about(); }
  Json ask(const Json& request, const Session::Handler& handler) override {
    return subject_->ask(request, handler);
  }

 private:
  // What a list has under one name after fusing.
  struct Joined {
    std::string name;
    // The positions in that list, in the order of the parts.
    std::vector<size_t> indices;
    int axis = 0;
  };

  // Each fused name takes the place of the part that comes last. Incomplete ones are dropped.
  std::vector<Joined> joined_names(const std::vector<std::string>& names) const {
    std::vector<Joined> all;
    std::map<std::string, std::map<size_t, size_t>> found;
    for (size_t i = 0; i < names.size(); ++i) {
      const Fusion::Part part = fusion_.part(names[i]).value_or(Fusion::Part{names[i], 0, 1});
      std::map<size_t, size_t>& parts = found[part.fused];
      parts[part.index] = i;
      if (parts.size() < part.count) continue;
      Joined& joined = all.emplace_back(Joined{part.fused, {}, part.axis});
      for (const auto& each : parts) joined.indices.push_back(each.second);
    }
    return all;
  }

  std::vector<std::string> fused_order(const std::vector<std::string>& names) const {
    std::vector<std::string> order;
    std::ranges::transform(joined_names(names), std::back_inserter(order), &Joined::name);
    return order;
  }

  // `join` may return null, to leave an entry out.
  Json fused_entries(const Json& by_name, Json (*join)(const std::vector<Json>&, int)) const {
    std::vector<std::string> names;
    std::vector<Json> values;
    for (const auto& [name, value] : by_name.items()) {
      names.push_back(name);
      values.push_back(value);
    }
    Json result = Json::object();
    for (const auto& [name, indices, axis] : joined_names(names)) {
      std::vector<Json> parts;
      parts.reserve(indices.size());
      for (const size_t index : indices) parts.push_back(values[index]);
      if (Json whole = parts.size() == 1 ? parts.front() : join(parts, axis); !whole.is_null())
        result[name] = std::move(whole);
    }
    return result;
  }

  std::vector<ListedParameter> fused_parameters(const std::vector<ListedParameter>& listed) {
    std::vector<std::string> names;
    names.reserve(listed.size());
    for (const ListedParameter& each : listed) names.push_back(each.names.at(0));
    parameters_ = joined_names(names);
    std::vector<ListedParameter> all;
    for (const auto& [name, indices, axis] : parameters_) {
      ListedParameter& whole = all.emplace_back(listed[indices.front()]);
      if (indices.size() == 1) continue;
      for (std::string& alias : whole.names) alias = fusion_.part(alias).value_or(Fusion::Part{alias}).fused;
      std::vector<Shape> shapes;
      for (const size_t index : indices) {
        shapes.push_back(listed[index].shape);
        whole.has_gradient |= listed[index].has_gradient;
        whole.has_update |= listed[index].has_update;
      }
      whole.shape = fused_shape(name, shapes, axis);
    }
    return all;
  }

  std::unique_ptr<RemoteSubject> subject_;
  Fusion fusion_;
  // For each entry of the latest ForwardReport::parameters.
  std::vector<Joined> parameters_;
};

}  // namespace

std::unique_ptr<RemoteSubject> with_fused_modules(std::unique_ptr<RemoteSubject> subject, Fusion fusion) {
  return fusion.empty() ? std::move(subject)
                        : std::make_unique<FusedSubject>(std::move(subject), std::move(fusion));
}

}  // namespace lockstep

#include "pyworker/python_subject.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/progress_marker.h"
#include "core/tap_key.h"
#include "core/untrusted_json.h"
#include "os/document.h"
#include "pyworker/fused_subject.h"
#include "pyworker/hang_log.h"
#include "pyworker/heartbeat.h"
#include "pyworker/requests.h"
#include "pyworker/step_server.h"
#include "script/spreads.h"

namespace lockstep {
namespace {

// An entry of a list by sample has only its own.
Range samples_of(const Json& message, Range samples) {
  const Json& row = message.at("row");
  return row.is_null() ? samples : Range{0, 1}.shifted(samples.begin + integer_in<int64_t>(row));
}

// The gradient of a case's input lies as the input does.
void place_like_input(const InputList& inputs, TapPiece& gradient) {
  for (const Input& input : inputs) {
    if (const auto* items = std::get_if<InputList>(&input.value)) place_like_input(*items, gradient);
    const auto* tensor = std::get_if<InputTensor>(&input.value);
    if (tensor == nullptr || input_gradient_name(input.name) != gradient.name) continue;
    gradient.placement = tensor->placement;
    for (PaddedAxis& padded : gradient.placement.padded) {
      for (Segment& segment : padded.segments) {
        // All samples share it, whatever their lengths.
        if (!tensor->placement.sample_axis) segment.lengths.clear();
      }
    }
  }
}

void serve_output_gradient(const Json& body, Channel& channel, Range samples,
                           const BackwardOptions& backward) {
  const Array blank(parse_dtype(body.at("dtype").get<std::string>()).value(),
                    integers_in<int64_t>(body.at("shape")));
  const TapPiece output{body.at("name").get<std::string>(), samples_of(body, samples), {}, blank};
  if (const std::optional<Array> gradient =
          backward.output_gradient ? backward.output_gradient(output) : std::nullopt) {
    channel.send_tensor(*gradient);
  } else {
    channel.send(Json::object());
  }
}

// Receives a tap, or says whether one is wanted.
void serve_tap(const Message& message, Channel& channel, const Batch& batch, const Layout& layout,
               TapSink& sink) {
  const Json& body = message.body;
  const auto name = body.at("name").get<std::string>();
  if (body.at("kind") != "probes") note_module(in_phase(phase_of(name), module_of(name)));
  if (body.at("kind") != "tap") {
    channel.send({{"wanted", body.at("kind") == "probes"
                                 ? sink.probes(name)
                                 : sink.wants(name) || sink.wants(body.value("alias", name))}});
    return;
  }
  TapPiece piece{name,
                 samples_of(body, batch.samples),
                 {.spreads = spreads_from(body.at("spreads"), layout)},
                 message.tensor()};
  piece.placement.stage = optional_at<int>(body, "stage");
  if (is_input_gradient(name)) {
    piece.placement.sample_axis = optional_at<int>(body, "sample_axis");
    place_like_input(batch.inputs, piece);
  }
  pass_on_tap(std::move(piece), body, channel, sink);
}

class PythonSubject final : public RemoteSubject {
 public:
  PythonSubject(ForkServers& servers, const Case& test_case, const Cell& cell, RunGroup& group,
                const WorkerDevice& device)
      : python_(test_case.model.python.value_or(PythonSpec())),
        renames_(test_case.model.rename_taps),
        fuse_(test_case.model.fuse),
        layout_(cell.layout),
        is_other_model_(test_case.reference.model.has_value()),
        steps_(test_case),
        group_(group),
        heartbeat_(group),
        session_(servers.find(python_, test_case.patches.at(cell.patch).env), python_.model, device.name,
                 group.size() == 1 ? "" : fmt::format("rank {}", group.rank())) {}

  PythonWeights build(const Case& test_case, const Cell& cell, Precision precision,
                      const WorkerDevice& device) {
    Json request = build_request(test_case, cell, precision, device.name);
    request["group"] = agree_on_group(group_, device, [&](bool one_host) {
      if (group_.size() == 1) return 0;
      return session_.call({{"kind", "listen"}, {"one_host", one_host}}, &heartbeat_).at("port").get<int>();
    });
    request["group"]["mesh"] = mesh_json(test_case, cell.layout);
    request["hang_log"] = begin_hang_log(group_.size());
    return {test_case, cell.seed, ask(request, {}).at("weights")};
  }

  void prepare(const PythonWeights& weights, SharedWeights& shared, const Layout& layout) {
    const Json request{{"kind", "prepare"},
                       {"supplied", weights.supplied()},
                       {"adapter", python_.parallelize},
                       {"layout", layout_json(layout)}};
    ask(request, [&](const Message& /*message*/, Channel& channel) {
      const Json table = shared.load(weights);
      channel.send({{"weights", table}}, shared.descriptor());
    });
  }

  ForwardReport forward(const Batch& batch, const ForwardOptions& options) override {
    TapSink* sink = options.taps;
    const char* some_taps = sink != nullptr && sink->wants_all() ? "all" : "ask";
    std::vector<Array> tensors;
    const Json request{{"kind", "forward"},
                       {"samples", samples_json(batch.samples)},
                       {"inputs", inputs_json(batch.inputs, tensors)},
                       {"taps", sink != nullptr && sink->wants(kOutput) ? some_taps : "none"},
                       {"intervenes", sink != nullptr && sink->intervenes()},
                       {"record_operators", options.record_operators},
                       {"digests_weights", options.digests_weights},
                       {"input_seed", or_null(options.input_seed)},
                       {"input_samples", options.input_samples},
                       {"structure", options.structure},
                       {"is_other_model", is_other_model_},
                       {"choices", options.choices},
                       {"steps", steps_.request(options)},
                       {"trace", options.trace},
                       {"lists_changed_state", options.lists_changed_state},
                       {"backward",
                        {{"runs", options.backward.runs},
                         {"is_tapped", options.backward.is_tapped},
                         {"accumulates", options.backward.accumulates}}}};
    const Json reply = session_.call(request, sink, [&](const Message& message, Channel& channel) {
      const Json& body = message.body;
      if (body.at("kind") == "fetch") {
        channel.send_tensor(tensors.at(body.at("index").get<size_t>()));
      } else if (body.at("kind") == "output_gradient") {
        serve_output_gradient(body, channel, batch.samples, options.backward);
      } else if (body.at("kind") == "compared_names") {
        channel.send({{"names", Json::array({compared_name(body.at("name").get<std::string>())})}});
      } else if (!steps_.serve(body, channel, options.steps)) {
        serve_tap(message, channel, batch, layout_, *sink);
      }
    });
    about_ = reply.at("about");
    ForwardReport report{reply.at("collectives").get<int64_t>(), reply.at("operators").get<uint64_t>(),
                         reply.at("values").get<uint64_t>()};
    report.structure = reply.at("structure");
    reply.at("left_out").get_to(report.left_out);
    read_choices(reply, report);
    reply.at("axes_used").get_to(report.axes_used);
    report.parameters = parameters_from(reply.at("parameters"));
    reply.at("backward_order").get_to(report.backward_order);
    report.weights = reply.at("weights");
    steps_.read_reply(reply, report);
    report.changed_state = reply.value("changed_state", report.changed_state);
    return report;
  }

  ParameterValues parameter(size_t index) override {
    ParameterValues values;
    session_.call({{"kind", "parameter"}, {"index", index}}, nullptr,
                  [&](const Message& message, Channel& /*channel*/) {
                    const Json& kind = message.body.at("kind");
                    (kind == "weight" ? values.weight
                                      : (kind == "gradient" ? values.gradient : values.update).emplace()) =
                        message.tensor();
                  });
    return values;
  }

  Batch own_inputs(int64_t sample) override {
    Batch batch{{sample, sample + 1}};
    const Json request{{"kind", "inputs"}, {"samples", samples_json(batch.samples)}};
    session_.call(request, nullptr, [&](const Message& message, Channel& /*channel*/) {
      batch.inputs.emplace_back(Input{message.body.at("name").get<std::string>()})
          .value.emplace<InputTensor>(InputTensor{message.tensor()});
    });
    return batch;
  }

  Json ask(const Json& request, const Session::Handler& handler) override {
    Json reply = session_.call(request, &heartbeat_, handler);
    heartbeat_.finish();
    return reply;
  }

  Json about() const override { return about_; }

 private:
  std::string compared_name(const std::string& tap) const {
    const std::optional<FusedName> found = fused_name(fuse_, in_phase(Phase::forward, tap));
    return renamed_tap(renames_, found ? in_phase(phase_of(tap), found->fused) : tap);
  }

  PythonSpec python_;
  Renames renames_;
  FuseRules fuse_;
  Layout layout_;
  bool is_other_model_;
  StepServer steps_;
  RunGroup& group_;
  Heartbeat heartbeat_;
  Session session_;
  Json about_;
};

}  // namespace

std::unique_ptr<RemoteSubject> PythonModels::load(const Case& test_case, const Cell& cell,
                                                  Precision precision, RunGroup& group,
                                                  const WorkerDevice& device) {
  auto subject = std::make_unique<PythonSubject>(servers_, test_case, cell, group, device);
  const PythonWeights weights = subject->build(test_case, cell, precision, device);
  subject->prepare(weights, weights_, cell.layout);
  return with_fused_modules(std::move(subject), weights.fusion());
}

WeightShapes PythonModels::weight_shapes(const Case& test_case, const Cell& cell, RunGroup& group,
                                         const WorkerDevice& device) {
  PythonSubject subject(servers_, test_case, cell, group, device);
  return subject.build(test_case, cell, {cell.dtype}, device).shapes();
}

}  // namespace lockstep

#include "pyworker/python_subject.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <numeric>
#include <set>

#include "cases/tap_name.h"
#include "core/progress_marker.h"
#include "pyworker/heartbeat.h"
#include "pyworker/requests.h"
#include "pyworker/session.h"

namespace lockstep {
namespace {

std::vector<int64_t> indices_of(Range samples) {
  std::vector<int64_t> indices(samples.size());
  std::iota(indices.begin(), indices.end(), samples.begin);
  return indices;
}

// Answers a question about a tap, or takes one. A sink that intervenes answers each tap with its substitute.
void serve_tap(const Message& message, Channel& channel, Range samples, const Layout& layout, TapSink& sink) {
  const Json& body = message.body;
  const auto name = body.at("name").get<std::string>();
  if (body.at("kind") != "tap") {
    channel.send({{"wanted", body.at("kind") == "probes" ? sink.probes(name) : sink.wants(name)}});
    return;
  }
  note_module(module_of(name));
  TapPiece piece{name, samples, {.spreads = spreads_from(body.at("spreads"), layout)}, message.tensor()};
  const std::optional<Array> other = sink.intervenes() ? sink.substitute(piece) : std::nullopt;
  sink.add(std::move(piece));
  if (other) {
    channel.send_tensor(*other);
  } else if (sink.intervenes()) {
    channel.send(Json::object());
  }
}

class PythonSubject final : public RemoteSubject {
 public:
  PythonSubject(ForkServers& nurseries, const Case& test_case, const Cell& cell, RunGroup& team,
                const std::string& device)
      : python_(test_case.model.python.value_or(PythonSpec())),
        takes_all_taps_(test_case.taps.kind == TapSelection::Kind::all),
        layout_(cell.layout),
        team_(team),
        pulse_(team),
        session_(nurseries.find(python_, test_case.patches.at(cell.patch).env), python_.model, device,
                 team.size() == 1 ? "" : fmt::format("rank {}", team.rank())) {}

  PythonWeights build(const Case& test_case, const Cell& cell, Precision precision,
                      const std::string& device) {
    Json request = build_request(test_case, cell, precision, device);
    request["group"] = agree_on_group(device);
    request["group"]["mesh"] = mesh_json(test_case, cell.layout);
    const Json reply = session_.call(request, &pulse_);
    pulse_.finish();
    return {test_case.model, cell.seed, reply.at("weights")};
  }

  void prepare(const PythonWeights& weights, const Layout& layout) {
    const Json request{{"kind", "prepare"},
                       {"supplied", weights.supplied()},
                       {"adapter", python_.parallelize},
                       {"layout", layout_json(layout)}};
    session_.call(request, &pulse_, [&](const Message& message, Channel& channel) {
      for (const Json& index : message.body.at("indices"))
        channel.send_tensor(weights.read(index.get<size_t>()));
    });
    pulse_.finish();
  }

  ForwardReport forward(const Batch& batch, const ForwardOptions& options) override {
    TapSink* sink = options.taps;
    const char* some_taps = takes_all_taps_ ? "all" : "ask";
    std::vector<Array> tensors;
    const Json request{{"kind", "forward"},
                       {"samples", indices_of(batch.samples)},
                       {"inputs", inputs_json(batch.inputs, tensors)},
                       {"taps", sink != nullptr && sink->wants(kOutput) ? some_taps : "none"},
                       {"intervenes", sink != nullptr && sink->intervenes()},
                       {"record_operators", options.record_operators}};
    const Json reply = session_.call(request, sink, [&](const Message& message, Channel& channel) {
      const Json& body = message.body;
      if (body.at("kind") == "fetch") {
        channel.send_tensor(tensors.at(body.at("index").get<size_t>()));
      } else {
        serve_tap(message, channel, batch.samples, layout_, *sink);
      }
    });
    about_ = reply.at("about");
    return {reply.at("collectives").get<int64_t>(), reply.at("operators").get<uint64_t>()};
  }

  Batch own_inputs(int64_t sample) override {
    Batch batch{{sample, sample + 1}};
    const Json request{{"kind", "inputs"}, {"samples", indices_of(batch.samples)}};
    session_.call(request, nullptr, [&](const Message& message, Channel& /*channel*/) {
      batch.inputs.emplace_back(Input{message.body.at("name").get<std::string>()})
          .value.emplace<InputTensor>(InputTensor{message.tensor()});
    });
    return batch;
  }

  Json ask(const Json& request, const Session::Handler& handler) override {
    Json reply = session_.call(request, &pulse_, handler);
    pulse_.finish();
    return reply;
  }

  Json about() const override { return about_; }

 private:
  // Where the workers meet, and over what.
  Json agree_on_group(const std::string& device) {
    std::array<char, HOST_NAME_MAX + 1> host{};
    gethostname(host.data(), host.size() - 1);
    const std::vector<std::string> hosts = team_.share(host.data());
    const bool one_host = std::ranges::count(hosts, hosts.front()) == team_.size();
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    const char* nccl_host = std::getenv("NCCL_HOSTID");
    const std::vector<std::string> devices =
        team_.share(fmt::format("{} {} {}", nccl_host == nullptr ? host.data() : nccl_host,
                                visible == nullptr ? "" : visible, device));
    // NCCL refuses two ranks on one GPU.
    const bool own_gpus =
        device != "cpu" && std::set(devices.begin(), devices.end()).size() == devices.size();

    int port = 0;
    if (team_.rank() == 0 && team_.size() > 1)
      port = session_.call({{"kind", "listen"}, {"one_host", one_host}}, &pulse_).at("port").get<int>();
    pulse_.finish();
    return {{"rank", team_.rank()},
            {"size", team_.size()},
            {"one_host", one_host},
            {"host", one_host ? "127.0.0.1" : hosts.front()},
            {"port", std::stoi(team_.share(std::to_string(port)).front())},
            {"backend", own_gpus ? "nccl" : "gloo"}};
  }

  PythonSpec python_;
  bool takes_all_taps_;
  Layout layout_;
  RunGroup& team_;
  Heartbeat pulse_;
  Session session_;
  Json about_;
};

}  // namespace

std::unique_ptr<RemoteSubject> PythonModels::load(const Case& test_case, const Cell& cell,
                                                  Precision precision, RunGroup& team,
                                                  const std::string& device) {
  auto subject = std::make_unique<PythonSubject>(nurseries_, test_case, cell, team, device);
  subject->prepare(subject->build(test_case, cell, precision, device), cell.layout);
  return subject;
}

WeightShapes PythonModels::weight_shapes(const Case& test_case, const Cell& cell, RunGroup& team,
                                         const std::string& device) {
  PythonSubject subject(nurseries_, test_case, cell, team, device);
  return subject.build(test_case, cell, {cell.dtype}, device).shapes();
}

}  // namespace lockstep

#include "pyworker/script_subject.h"

#include <fmt/format.h>

#include "cases/command.h"
#include "core/checksum.h"
#include "core/format.h"
#include "core/progress_marker.h"
#include "core/suggestions.h"
#include "os/installation.h"
#include "os/temp_folder.h"
#include "pyworker/hang_log.h"
#include "pyworker/script_process.h"
#include "pyworker/step_server.h"
#include "script/message_file.h"
#include "script/script_rank.h"

namespace lockstep {
namespace {

uint64_t mixed_into(uint64_t hash, std::span<const std::byte> bytes) {
  const std::array both{hash, checksum(bytes)};
  return checksum(std::as_bytes(std::span(both)));
}

class ScriptSubject final : public Subject {
 public:
  ScriptSubject(const Case& test_case, Cell cell, Precision precision, RunGroup& group, WorkerDevice device,
                const RunNotes& reference)
      : test_case_(test_case),
        cell_(std::move(cell)),
        precision_(precision),
        group_(group),
        device_(std::move(device)),
        reference_(reference),
        steps_(test_case) {}

  ForwardReport forward(const Batch& /*batch*/, const ForwardOptions& options) override {
    process_.reset();
    std::optional<ReservedPort> port;
    Json request = request_for(options);
    request["group"] =
        agree_on_group(group_, device_, [&](bool /*one_host*/) { return port.emplace().number(); });
    request["group"]["mesh"] = mesh_json(test_case_, cell_.layout);
    request["hang_log"] = begin_hang_log(group_.size());
    const PythonSpec& python = test_case_.model.python.value();
    Variables env = test_case_.patches.at(cell_.patch).env;
    env.insert(python.env.begin(), python.env.end());
    fmt::print(stderr, "$ {}\n", shell_command(request.at("command")));
    note_module("the start of the script");
    process_.emplace(python_interpreter(python.interpreter), env, request, folder_.path(),
                     group_.size() == 1 ? "" : fmt::format("rank {}", group_.rank()));

    ScriptRank rank(cell_.layout, reference_);
    ForwardReport report;
    Json reply = process_->run(options.taps, [&](const Message& message, Channel& channel) {
      if (rank.take_digests(message.body)) {
        channel.send(Json::object());
      } else if (!steps_.serve(message.body, channel, options.steps)) {
        serve_tap(message, channel, rank, options, report);
      }
    });
    read_reply(reply, report);
    for (ListedParameter& parameter : report.parameters) {
      for (std::string& name : parameter.names) name = rank.name_of(name);
    }
    report.weights = rank.weights();
    // Only the outputs are hashed if there is no sink, so the weights must count too.
    const std::string weights = report.weights.dump();
    report.values = mixed_into(report.values, std::as_bytes(std::span(weights)));
    reply["inputs"] = rank.inputs();
    report.script = std::move(reply);
    return report;
  }

  ParameterValues parameter(size_t index) override { return parameters_.at(index); }
  Json about() const override { return about_; }

 private:
  Json request_for(const ForwardOptions& options) const {
    const TapSink* sink = options.taps;
    const DType dtype = precision_.widen ? widened(precision_.rounded) : precision_.rounded;
    Json request = build_request(test_case_, cell_, precision_, device_.name);
    request.update({{"module", ".command"},
                    {"command", command_for(test_case_, cell_, dtype)},
                    {"working_folder", test_case_.model.python.value().folder},
                    {"models", reference_.script ? reference_.script->models : Json()},
                    {"rounded_weights", rounded_weights()},
                    {"trains", test_case_.backward.has_value()},
                    {"unreduced", test_case_.backward ? request["backward"]["unreduced"] : Json()},
                    {"backward", {{"is_tapped", options.backward.is_tapped}}},
                    {"samples", Json::array({0})},
                    {"input_seed", cell_.seed},
                    {"taps", sink != nullptr && sink->wants_all() ? "all" : "ask"},
                    {"intervenes", sink != nullptr && sink->intervenes()},
                    {"record_operators", options.record_operators},
                    {"structure", options.structure},
                    {"is_other_model", true},
                    {"choices", options.choices},
                    {"trace", options.trace},
                    {"steps", steps_.request(options)}});
    return request;
  }

  // The weights that an oracle must round as the reference has them.
  Json rounded_weights() const {
    Json names = Json::array();
    if (!precision_.widen || !reference_.weights.is_object()) return names;
    for (const auto& [name, digest] : reference_.weights.items()) {
      if (digest.at("dtype") == name_of(precision_.rounded)) names.push_back(name);
    }
    return names;
  }

  static void serve_tap(const Message& message, Channel& channel, const ScriptRank& rank,
                        const ForwardOptions& options, ForwardReport& report) {
    TapSink* sink = options.taps;
    const std::string name = rank.name_of(message.body.at("name").get<std::string>());
    note_module(in_phase(phase_of(name), module_of(name)));
    const std::optional<std::string> output = rank.output_for(name);
    if (message.body.at("kind") == "compared_names") {
      channel.send({{"names", output ? Json::array({name, *output}) : Json::array({name})}});
      return;
    }
    if (message.body.at("kind") != "tap") {
      channel.send(
          {{"wanted", output || (sink != nullptr &&
                                 (sink->wants(name) || sink->wants(message.body.value("alias", name))))}});
      return;
    }
    TapPiece piece = rank.piece_of(message.body, message.tensor());
    report.values = mixed_into(report.values, piece.values.bytes());
    if (sink == nullptr || !sink->wants(kOutput)) return;
    pass_on_tap(piece, message.body, channel, *sink);
    if (output) sink->add({*output, piece.samples, piece.placement, piece.values});
  }

  void read_reply(Json& reply, ForwardReport& report) {
    about_ = reply.at("about");
    reply.at("operators").get_to(report.operators);
    report.structure = std::move(reply.at("structure"));
    reply.at("left_out").get_to(report.left_out);
    if (reply.at("is_stopped").get<bool>())
      report.left_out.emplace_back("the script's first optimiser step, and all after it");
    if (const auto unread = reply.at("unread").get<std::vector<std::string>>(); !unread.empty())
      report.left_out.push_back(fmt::format(
          "the gradients that no optimiser took before the next forward ({})", first_few(unread)));
    if (group_.size() > 1 && reply.at("own_taps").empty() && !test_case_.backward)
      report.left_out.emplace_back(kAfterLastModule);
    read_choices(reply, report);
    steps_.read_reply(reply, report);
    reply.at("axes_used").get_to(report.axes_used);
    reply.at("backward_order").get_to(report.backward_order);
    report.parameters = parameters_from(reply.at("parameters"));
    parameters_.clear();
    if (report.parameters.empty()) return;
    MessageFile file(folder_.path() / "parameters");
    // It is large, and would be left behind if this rank were killed.
    std::filesystem::remove(folder_.path() / "parameters");
    while (const std::optional<MessageFile::Message> message = file.next()) {
      if (message->body.at("kind") == "weight") {
        parameters_.push_back({message->tensor});
      } else {
        parameters_.back().gradient = message->tensor;
      }
    }
  }

  const Case& test_case_;
  Cell cell_;
  Precision precision_;
  RunGroup& group_;
  WorkerDevice device_;
  const RunNotes& reference_;
  StepServer steps_;
  TempFolder folder_{std::filesystem::temp_directory_path(), "lockstep-script-"};
  // A script that has stopped lives until the next forward, because its peers may still need it.
  std::optional<ScriptProcess> process_;
  std::vector<ParameterValues> parameters_;
  Json about_;
};

}  // namespace

std::unique_ptr<Subject> make_script_subject(const Case& test_case, const Cell& cell, Precision precision,
                                             RunGroup& group, WorkerDevice device,
                                             const RunNotes& reference) {
  return std::make_unique<ScriptSubject>(test_case, cell, precision, group, std::move(device), reference);
}

}  // namespace lockstep

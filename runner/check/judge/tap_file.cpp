#include "judge/tap_file.h"

namespace lockstep {
namespace {

void store_input_list(KeptFile& file, int64_t sample, const InputList& inputs, Json& plain) {
  for (const Input& input : inputs) {
    if (const auto* tensor = std::get_if<InputTensor>(&input.value)) {
      file.add({TensorKey::Kind::input, input.name, sample}, tensor->values);
    } else if (const auto* items = std::get_if<InputList>(&input.value)) {
      store_input_list(file, sample, *items, plain);
    } else {
      plain[input.name] = std::get<Json>(input.value);
    }
  }
}

}  // namespace

void store_inputs(KeptFile& file, const Batch& sample) {
  Json plain = Json::object();
  store_input_list(file, sample.samples.begin, sample.inputs, plain);
  file.add_plain_inputs(sample.samples.begin, plain);
}

std::vector<SampleView> store_samples(KeptFile& file, const TapPiece& piece, const Array& whole) {
  std::vector<SampleView> views;
  for (int64_t i = 0; i < piece.samples.size(); ++i) {
    views.emplace_back(whole, piece.placement, piece.samples.size(), i);
    file.add({TensorKey::Kind::tap, piece.name, piece.samples.begin + i}, views.back().values());
  }
  return views;
}

void store_rank_pieces(KeptFile& file, const std::vector<RankPiece>& pieces) {
  for (const auto& [rank, own] : pieces)
    file.add({TensorKey::Kind::rank_piece, own.name, own.samples.begin, rank}, own.values);
}

void commit_variant(KeptFile& file, const Comparison& comparison, const HoldingTable& holdings,
                    bool has_diverged) {
  file.seal(has_diverged).add_placements(holdings.to_json());
  file.commit(comparison.order(), comparison.rows());
}

}  // namespace lockstep

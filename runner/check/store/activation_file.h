#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compare/figures.h"
#include "core/array.h"
#include "core/json.h"
#include "formats/hdf5_dataset.h"
#include "store/tap_directory.h"

// Writes and reads activation files: one HDF5 file for each run, with its inputs, taps and figures.
namespace lockstep {

// The file appears atomically on commit(); a writer that is destroyed earlier leaves nothing behind. Small
// tensors are buffered, so a write error may be thrown by a later call.
class ActivationWriter {
 public:
  // `combination` is the run's id, and `role` is "reference", "oracle", "jitter" or "variant".
  ActivationWriter(const std::filesystem::path& file, const std::string& combination,
                   const std::string& role);
  ~ActivationWriter();
  ActivationWriter(const ActivationWriter&) = delete;
  ActivationWriter& operator=(const ActivationWriter&) = delete;

  // /samples/<sample>/inputs/<name>
  void add_input(int64_t sample, const std::string& name, const Array& values);
  // Stores the non-tensor arguments as JSON in the attribute `plain` of /samples/<sample>/inputs.
  void add_plain_inputs(int64_t sample, const Json& arguments);
  // /samples/<sample>/taps/<name>
  void add_tap(int64_t sample, const std::string& name, const Array& values);
  // /ranks/<rank>/samples/<first sample of the forward>/taps/<name>: one rank's unassembled piece.
  void add_rank_piece(int rank, int64_t first_sample, const std::string& name, const Array& values);
  // These store JSON in the root attributes `padding` (a reference's PaddingMap), `placements` (which ranks
  // held which parts of a variant's taps) and `digests` (a reference's or an oracle's TensorDigests).
  void add_padding(const Json& padding);
  void add_placements(const Json& placements);
  void add_digests(const Json& digests);
  // /warm_up/samples/<sample>/taps/<name>: an output of the warm-up request.
  void add_warm_up_tap(int64_t sample, const std::string& name, const Array& values);
  // /weights/<name>: a parameter's values, by which a variant's shards of it are located.
  void add_weight(const std::string& name, const Array& values);
  // The root attribute `notes`: what else the run's variants need to know about it.
  void add_notes(const Json& notes);
  // Records that some tensors were pruned or never stored.
  void mark_thinned();

  // `figures` is empty for a reference or an oracle.
  void commit(const std::vector<std::string>& tap_order, const std::vector<TapRow>& figures);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Throws std::runtime_error with the file name if the file is missing, damaged or in a newer format.
class ActivationReader {
 public:
  explicit ActivationReader(const std::filesystem::path& file);
  ~ActivationReader();
  ActivationReader(const ActivationReader&) = delete;
  ActivationReader& operator=(const ActivationReader&) = delete;

  const std::string& combination() const;
  const std::vector<std::string>& tap_order() const;
  std::vector<int64_t> samples() const;
  // The taps stored for one sample, in tap order.
  std::vector<std::string> taps(int64_t sample) const;
  // Verifies the checksum. Returns nothing if the sample has no such tap.
  std::optional<Array> tap(int64_t sample, const std::string& name) const;
  std::vector<TapRow> figures() const;
  // Empty if the file has no directory. It goes stale if another program edits the file.
  TapDirectory directory() const;
  // Returns the piece stored by add_rank_piece(), if there is one.
  std::optional<Array> rank_piece(int rank, int64_t first_sample, const std::string& name) const;
  std::optional<Array> warm_up_tap(int64_t sample, const std::string& name) const;
  std::optional<Array> weight(const std::string& name) const;
  // Each returns null if the file lacks the attribute.
  Json padding() const;
  Json placements() const;
  Json digests() const;
  Json notes() const;
  // True if tensors were left out, so a tap that is absent may still have been computed.
  bool is_thinned() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep

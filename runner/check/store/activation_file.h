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

namespace lockstep {

// Writes one run's HDF5 file. It appears under its name only when commit() has made it whole; a writer
// that is dropped earlier leaves nothing. A tensor that cannot be written may fail only a later call.
class ActivationWriter {
 public:
  // `combination` is the run's id, and `role` is "reference", "oracle" or "variant".
  ActivationWriter(const std::filesystem::path& file, const std::string& combination,
                   const std::string& role);
  ~ActivationWriter();
  ActivationWriter(const ActivationWriter&) = delete;
  ActivationWriter& operator=(const ActivationWriter&) = delete;

  // /samples/<sample>/inputs/<name>
  void add_input(int64_t sample, const std::string& name, const Array& values);
  // The arguments that are not tensors, as JSON in the attribute `plain` of /samples/<sample>/inputs.
  void add_plain_inputs(int64_t sample, const Json& arguments);
  // /samples/<sample>/taps/<name>
  void add_tap(int64_t sample, const std::string& name, const Array& values);
  // /ranks/<rank>/samples/<first sample of the forward>/taps/<name>: a piece as its rank had it.
  void add_rank_piece(int rank, int64_t first_sample, const std::string& name, const Array& values);
  // Where a reference found padding in its taps, as JSON in the root's attribute `padding`.
  void add_padding(const Json& places);
  // How a variant's taps lay on its ranks, as JSON in the root's attribute `placements`.
  void add_placements(const Json& holdings);

  // A reference's or an oracle's TensorDigests, as JSON in the root's attribute `digests`.
  void add_digests(const Json& digests);
  // Says that tensors were left out.
  void mark_thinned();

  // `figures` is empty for a reference or an oracle.
  void commit(const std::vector<std::string>& tap_order, const std::vector<TapRow>& figures);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Throws std::runtime_error, naming the file, if it is missing, damaged or of a later format.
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
  // Verified against its checksum. Nothing if the sample has no such tap.
  std::optional<Array> tap(int64_t sample, const std::string& name) const;
  std::vector<TapRow> figures() const;
  // Empty if the file has none. Other programs don't keep it up to date when they change a file.
  TapDirectory directory() const;
  // What add_rank_piece was given, if anything.
  std::optional<Array> rank_piece(int rank, int64_t first_sample, const std::string& name) const;
  // Each is null if the file has none.
  Json padding() const;
  Json placements() const;
  Json digests() const;
  // Whether tensors were left out, so that a tap that is not here may well have been computed.
  bool is_thinned() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep

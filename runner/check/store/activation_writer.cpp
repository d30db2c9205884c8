#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <system_error>

#include "compare/array_math.h"
#include "formats/h5_array.h"
#include "os/file_io.h"
#include "store/activation_file.h"
#include "store/activation_format.h"
#include "store/figure_table.h"

namespace lockstep {
namespace {

namespace format = activation_format;
namespace fs = std::filesystem;

void sync_to_disk(const fs::path& file) {
  const FileDescriptor opened = open_file(file, O_WRONLY);
  if (::fsync(opened.get()) != 0) throw std::system_error(errno, std::generic_category());
}

// Between a model's operators the CPU caches are cold, and HDF5 runs at a third of its speed. So small
// tensors are buffered and written together.
constexpr size_t kSmallTensorBytes = size_t{64} << 10U;
constexpr size_t kBufferBytes = size_t{4} << 20U;

struct PendingTensor {
  std::string group;
  std::string name;
  Array values;
  std::optional<int64_t> sample;  // Set only for a tap.
};

}  // namespace

struct ActivationWriter::State {
  fs::path target;
  fs::path partial;
  h5::Handle file;
  std::map<std::string, h5::Handle> groups;
  // Set by commit() or by the first error. A file with a failed write must never be committed.
  std::string closed_reason;
  std::error_code system_cause;
  std::vector<PendingTensor> pending;
  size_t pending_bytes = 0;
  // Only references and oracles have a directory.
  std::optional<TapDirectory> directory;

  explicit State(const fs::path& path) : target(path), partial(path.string() + ".partial") {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    groups.clear();
    file = {};
    std::error_code ignored;
    if (!partial.empty()) fs::remove(partial, ignored);
  }

  template <typename Step>
  void attempt(const Step& step) {
    if (closed_reason.empty()) {
      try {
        step();
        return;
      } catch (const std::system_error& error) {
        closed_reason = error.code().message();
        system_cause = error.code();
      } catch (const std::exception& error) {
        closed_reason = error.what();
      }
    }
    if (system_cause) throw std::system_error(system_cause, "cannot write " + target.string());
    throw std::runtime_error(fmt::format("cannot write {}: {}", target.string(), closed_reason));
  }

  // Creates the group and its parents on first use.
  hid_t group(const std::string& path) {
    if (path.empty()) return *file;
    if (const auto found = groups.find(path); found != groups.end()) return *found->second;
    const size_t slash = path.rfind('/');
    h5::Handle created = h5::create_group(group(path.substr(0, slash)), path.substr(slash + 1));
    return *groups.emplace(path, std::move(created)).first->second;
  }

  void write(const PendingTensor& tensor) {
    const Array& values = tensor.values;
    const auto [hash, offset] = h5::write_array(group(tensor.group), format::escape(tensor.name), values);
    if (directory && tensor.sample)
      (*directory)[{*tensor.sample, tensor.name}] = {offset, {values.dtype(), values.shape(), hash}};
  }

  void flush() {
    for (const PendingTensor& tensor : std::exchange(pending, {})) write(tensor);
    pending_bytes = 0;
  }

  void buffer(PendingTensor tensor) {
    // A view would keep all of a larger array alive.
    tensor.values = copy_of(tensor.values);
    pending_bytes += sizeof tensor + tensor.values.bytes().size();
    pending.push_back(std::move(tensor));
    if (pending_bytes > kBufferBytes) flush();
  }

  void add(PendingTensor tensor) {
    attempt([&] {
      tensor.values.bytes().size() > kSmallTensorBytes ? write(tensor) : buffer(std::move(tensor));
    });
  }

  void add_json(const std::string& attribute, const Json& json) {
    attempt([&] {
      const std::string text = json.dump();
      h5::write_text(*file, attribute.c_str(), text);
      h5::write_number(*file, (attribute + format::kChecksumSuffix).c_str(), format::checksum_of({text}));
    });
  }
};

ActivationWriter::ActivationWriter(const fs::path& file, const std::string& combination,
                                   const std::string& role)
    : state_(std::make_unique<State>(file)) {
  if (role != "variant") state_->directory.emplace();
  state_->attempt([&] {
    if (file.has_parent_path()) fs::create_directories(file.parent_path());
    state_->file = h5::create_file(state_->partial);
    h5::write_number(*state_->file, format::kVersionAttribute, format::kVersion);
    h5::write_text(*state_->file, format::kCombinationAttribute, combination);
    h5::write_text(*state_->file, "role", role);
    state_->group("/samples");
  });
}

ActivationWriter::~ActivationWriter() = default;

void ActivationWriter::add_input(int64_t sample, const std::string& name, const Array& values) {
  state_->add({fmt::format("/samples/{}/inputs", sample), name, values});
}

void ActivationWriter::add_plain_inputs(int64_t sample, const Json& arguments) {
  state_->attempt([&] {
    h5::write_text(state_->group(fmt::format("/samples/{}/inputs", sample)), "plain", arguments.dump());
  });
}

void ActivationWriter::add_tap(int64_t sample, const std::string& name, const Array& values) {
  state_->add({fmt::format("/samples/{}/taps", sample), name, values, sample});
}

void ActivationWriter::add_rank_piece(int rank, int64_t first_sample, const std::string& name,
                                      const Array& values) {
  state_->add({fmt::format("/ranks/{}/samples/{}/taps", rank, first_sample), name, values});
}

void ActivationWriter::add_padding(const Json& padding) {
  state_->add_json(format::kPaddingAttribute, padding);
}

void ActivationWriter::add_placements(const Json& placements) {
  state_->add_json(format::kPlacementsAttribute, placements);
}

void ActivationWriter::add_digests(const Json& digests) {
  state_->add_json(format::kDigestsAttribute, digests);
}

void ActivationWriter::add_warm_up_tap(int64_t sample, const std::string& name, const Array& values) {
  state_->add({fmt::format("/warm_up/samples/{}/taps", sample), name, values});
}

void ActivationWriter::add_weight(const std::string& name, const Array& values) {
  state_->add({"/weights", name, values});
}

void ActivationWriter::add_notes(const Json& notes) { state_->add_json(format::kNotesAttribute, notes); }

void ActivationWriter::mark_thinned() {
  state_->attempt([&] { h5::write_number(*state_->file, format::kThinnedAttribute, 1); });
}

void ActivationWriter::commit(const std::vector<std::string>& tap_order, const std::vector<TapRow>& figures) {
  State& state = *state_;
  state.attempt([&] {
    state.flush();
    if (state.directory && !state.directory->empty())
      h5::write_array(*state.file, format::kDirectory, pack_directory(*state.directory, tap_order));
    h5::write_texts(*state.file, format::kTapOrderAttribute, tap_order);
    h5::write_number(*state.file, format::kTapOrderChecksumAttribute, format::checksum_of(tap_order));
    write_figure_table(*state.file, format::kFigures, figures);
    for (auto& [path, group] : state.groups) group.close();
    state.file.close();
    sync_to_disk(state.partial);
    fs::rename(state.partial, state.target);
  });
  state.partial.clear();
  state.closed_reason = "it is already committed";
}

}  // namespace lockstep

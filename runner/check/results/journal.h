#pragma once

// The events that ranks report to `lockstep`. A journal is an append-only file with one event on each line,
// as JSON. The journals of `lockstep run` stay in the run folder, and --resume reads them.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "compare/outcome.h"
#include "core/error.h"
#include "core/json.h"
#include "core/progress_marker.h"

namespace lockstep {

namespace event {
// A rank has started and is ready for work.
struct Joined {
  int rank = 0;
  std::string host;
  int pid = 0;
  Json environment;
};
// All ranks of a run have started it.
struct Started {
  std::string run;
  // The run's first rank. A single-rank run may move from the rank in its slot. Absent in older journals.
  std::optional<int> rank;
};
// All ranks of a run have built the model.
struct Loaded {
  std::string run;
};
// The run's first rank is finishing the activation file alone. Its other ranks have moved on.
struct Parted {
  std::string run;
};
// A run has ended. Its activation file, if it has one, is complete.
struct Ended {
  std::string run;
  Outcome outcome;
};
// A run has timed out, and this rank reports its position.
struct Overdue {
  int rank = 0;
  std::string run;
  ProgressMarker where;
  // What its Python worker or script has logged (results/hang.h). Null for a built-in family.
  Json worker;
  // True if the worker has been asked for its line. Another event follows, with the answer.
  bool is_asking = false;
};
// A rank's process crashed or exited with an error, and the launcher did not ask it to.
struct Died {
  int rank = 0;
  std::string host;
  // 0 if it exited by itself.
  int signal = 0;
  int exit_code = 0;
  // Since the epoch. It distinguishes the first death from the deaths that it caused.
  int64_t microseconds = 0;
};
// A rank hit an error that a relaunch would not fix, such as a full disk or a missing device.
struct Failed {
  std::string reason;
  // Set for an InputError, whose files and messages are in `diagnostics`. Older journals lack those.
  bool bad_input = false;
  std::vector<Diagnostic> diagnostics;
};
// The supervisor has recorded all outcomes of this launch.
struct Closed {};
// `gate`, `profile` or `doctor` has started a step, such as "listing the modules".
struct Step {
  std::string name;
  // Loading a model or a file gets a longer timeout.
  bool is_loading = false;
};
// `doctor` has finished a check. `problem` is empty if it passed.
struct Checked {
  std::string name;
  std::string problem;
};
// `gate`, `profile` or `doctor` has finished. The value is the document to print, or null for `doctor`.
struct Result {
  Json value;
};
}  // namespace event

using Event =
    std::variant<event::Joined, event::Started, event::Loaded, event::Parted, event::Ended, event::Overdue,
                 event::Died, event::Failed, event::Closed, event::Step, event::Checked, event::Result>;

// One line, with its newline.
std::string encode_event(const Event& event);
// Returns nullopt for a line that is not an event. It skips text before the JSON, since launchers may label
// lines. Throws an InputError that names `journal` if the schema is too new.
std::optional<Event> decode_event(std::string_view line, const std::filesystem::path& journal = {});

// Throws std::system_error.
void append_event(const std::filesystem::path& journal, const Event& event);

// Reads journals as they grow. It skips a truncated or damaged line, so that line's work is done again.
class JournalReader {
 public:
  explicit JournalReader(const std::vector<std::filesystem::path>& journals);

  // Returns the events written since the last call, one journal after another. Throws as decode_event does.
  std::vector<Event> read_new();

 private:
  struct Cursor {
    std::filesystem::path journal;
    uint64_t offset = 0;
  };
  std::vector<Cursor> cursors_;
};

}  // namespace lockstep

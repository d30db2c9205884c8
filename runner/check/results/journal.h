#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compare/outcome.h"
#include "core/json.h"
#include "core/progress_marker.h"

namespace lockstep {

namespace event {
// A rank is up and ready for work.
struct Joined {
  int rank = 0;
  std::string host;
  int pid = 0;
  Json environment;
};
// All of a run's ranks have met.
struct Started {
  std::string run;
  // Its first rank, which for a run of one need not be the job's. Older journals don't say.
  std::optional<int> rank;
};
// All of them have built the model.
struct Loaded {
  std::string run;
};
// Its first rank finishes the file alone, and the others have gone on.
struct Parted {
  std::string run;
};
// The run's file, if it has one, is in place.
struct Ended {
  std::string run;
  Outcome outcome;
};
// Where a rank was when its run's time was up.
struct Overdue {
  int rank = 0;
  std::string run;
  ProgressMarker where;
};
// A rank's process ended early, and not because the launcher ended it.
struct Died {
  int rank = 0;
  std::string host;
  // 0 if it exited by itself.
  int signal = 0;
  int exit_code = 0;
  // Since the epoch; it tells the first death from those that it caused.
  int64_t microseconds = 0;
};
// No further launch would do better: the disk is full, or the device is not there.
struct Failed {
  std::string reason;
  // Whether the user's command is at fault.
  bool bad_input = false;
};
// The supervisor has drawn its conclusions from this launch.
struct Closed {};
}  // namespace event

using Event = std::variant<event::Joined, event::Started, event::Loaded, event::Parted, event::Ended,
                           event::Overdue, event::Died, event::Failed, event::Closed>;

// Adds one line to a journal. A journal has one writer. Throws std::system_error.
void append_event(const std::filesystem::path& journal, const Event& event);

// Follows journals as they grow. A line that was cut or damaged is passed over, so its work is redone.
class JournalReader {
 public:
  explicit JournalReader(const std::vector<std::filesystem::path>& journals);

  // The events written since the last call, one journal after another. Throws InputError on a later schema.
  std::vector<Event> read_new();

 private:
  struct Cursor {
    std::filesystem::path journal;
    uint64_t offset = 0;
  };
  std::vector<Cursor> cursors_;
};

}  // namespace lockstep

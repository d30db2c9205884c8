#pragma once

// How `lockstep` tells the ranks what to do. The ranks answer with the events in results/journal.h.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace lockstep {

// The only argument of lockstep-rank. Every rank follows the command of rank 0, because under an outer
// mpirun or srun the other ranks are started before the work is known.
struct RankCommand {
  enum class Kind : uint8_t {
    // Waits for the command of rank 0. If that is `join` too, all ranks exit.
    join,
    // Executes job number `launch` of the run folder `folder`.
    run,
    // Executes the BenchmarkRequest in `folder`.
    benchmark,
    // Checks `device` and the collectives. Events go to stdout, so it needs no shared file system.
    doctor,
  };

  Kind kind = Kind::join;
  std::filesystem::path folder;
  int launch = 0;
  std::string device = "auto";

  std::string encode() const;
  // Throws std::runtime_error if `text` did not come from encode().
  static RankCommand decode(const std::string& text);
};

// The exit code of a rank that cannot write to its journal.
inline constexpr int kJournalUnwritable = 74;
// The exit code of a rank whose device fails every call since an earlier run's error.
inline constexpr int kDeviceUnusable = 69;

// A rank writes this prefix and a run's id to its log when it starts the run.
inline constexpr std::string_view kLogHeading = "== ";

}  // namespace lockstep

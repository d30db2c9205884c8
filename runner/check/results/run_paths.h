#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

// The paths of the files in a run folder. Launches are numbered from 1.
struct RunPaths {
  using path = std::filesystem::path;

  path root;

  path record() const { return root / "run.json"; }
  path activations() const { return root / "activations"; }
  path cases() const { return root / "cases"; }
  path resolved_case(const std::string& name) const { return cases() / (name + ".yaml"); }

  path logs() const { return root / "logs"; }
  path launcher_log() const { return logs() / "launcher.log"; }
  path rank_log(int rank) const { return logs() / ("rank-" + std::to_string(rank) + ".log"); }

  path journal() const { return root / "journal"; }
  path fingerprints() const { return journal() / "fingerprints.json"; }
  path imports() const { return journal() / "imports"; }
  path rank_imports(int number, int rank) const {
    return imports() / ("launch-" + std::to_string(number) + "-rank-" + std::to_string(rank));
  }
  path supervisor_lock() const { return journal() / "supervisor.lock"; }
  path launch_lock() const { return journal() / "launch.lock"; }
  path launch(int number) const { return journal() / ("launch-" + std::to_string(number)); }
  path job(int number) const { return launch(number) / "job.json"; }
  path supervisor_journal(int number) const { return launch(number) / "supervisor.jsonl"; }
  path rank_journal(int number, int rank) const {
    return launch(number) / ("rank-" + std::to_string(rank) + ".jsonl");
  }
};

}  // namespace lockstep

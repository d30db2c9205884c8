#include "results/job.h"

#include "core/error.h"
#include "os/document.h"
#include "os/file_io.h"

namespace lockstep {
namespace {

constexpr int kJobSchema = 1;

}  // namespace

void write_job(const RunPaths& paths, const Job& job) {
  make_folder(paths.launch(job.number));
  for (const auto& journal : journals_of(paths, job)) append_to_file(journal, "");
  Json slots = Json::array();
  for (const Slot& slot : job.slots) {
    slots.push_back({{"id", slot.run},
                     {"first_rank", slot.first_rank},
                     {"ranks", slot.ranks},
                     {"load_limit", slot.load_limit},
                     {"forward_limit", slot.forward_limit}});
  }
  write_document(paths.job(job.number), {{"schema", kJobSchema},
                                         {"ranks", job.ranks},
                                         {"first_rank", job.first_rank},
                                         {"lets_ranks_help", job.work_stealing},
                                         {"device", job.device},
                                         {"cache", job.cache.folder.string()},
                                         {"cache_bytes", job.cache.max_bytes},
                                         {"recomputes_reference", job.cache.recomputes_reference},
                                         {"cases", job.cases},
                                         {"runs", std::move(slots)}});
}

Job read_job(const RunPaths& paths, int number) {
  const Json json = read_document(paths.job(number), kJobSchema);
  try {
    Job job{.number = number};
    json.at("ranks").get_to(job.ranks);
    job.first_rank = json.value("first_rank", 0);
    job.work_stealing = json.value("lets_ranks_help", false);
    json.at("device").get_to(job.device);
    job.cache = {json.value("cache", ""), json.value("cache_bytes", int64_t{0}),
                 json.value("recomputes_reference", false)};
    json.at("cases").get_to(job.cases);
    for (const Json& entry : json.at("runs")) {
      Slot& slot = job.slots.emplace_back();
      entry.at("id").get_to(slot.run);
      entry.at("first_rank").get_to(slot.first_rank);
      entry.at("ranks").get_to(slot.ranks);
      entry.at("load_limit").get_to(slot.load_limit);
      entry.at("forward_limit").get_to(slot.forward_limit);
    }
    return job;
  } catch (const Json::exception& error) {
    throw InputError({paths.job(number).string()}, std::string("it is damaged: ") + error.what());
  }
}

std::vector<std::filesystem::path> journals_of(const RunPaths& paths, const Job& job) {
  std::vector<std::filesystem::path> files{paths.supervisor_journal(job.number)};
  for (int rank = 0; rank < job.ranks; ++rank) files.push_back(paths.rank_journal(job.number, rank));
  return files;
}

}  // namespace lockstep

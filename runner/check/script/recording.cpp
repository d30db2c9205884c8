#include "script/recording.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <map>
#include <set>

#include "core/error.h"
#include "core/format.h"
#include "core/glob.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;

[[noreturn]] void refuse(const fs::path& path, const std::string& message) {
  throw InputError(Location{path.string()}, message);
}

int rank_in(const Json& header) { return header.at("rank").get<int>(); }

// Renames the entries of a mapping, which the two sides may return in another order.
class KeyMatcher {
 public:
  explicit KeyMatcher(const RunNotes& reference) {
    for (const auto& [tap, key] : reference.keys())
      theirs_[std::string(module_of(tap))].try_emplace(key, TapKey::parse(tap));
  }

  std::string name_for(const std::string& tap, const std::map<std::string, std::string>& own_keys) const {
    const TapKey own = TapKey::parse(tap);
    const auto module = theirs_.find(own.module);
    if (module == theirs_.end() || !own_keys.contains(tap)) return tap;
    const auto found = module->second.find(own_keys.at(tap));
    if (found == module->second.end()) return own.with_probe(own_keys.at(tap)).name();
    return TapKey{own.module, own.call, found->second.index, found->second.probe}.name();
  }

 private:
  // By module and key.
  std::map<std::string, std::map<std::string, TapKey>> theirs_;
};

// A tap, and the number of the outermost call that it belongs to.
using CalledTap = std::pair<TapPiece, int64_t>;

// Calls from several threads overtake each other. This numbers every module's in the order of the outermost.
void renumber_calls(std::vector<CalledTap>& taps) {
  std::map<std::string, std::set<std::pair<int64_t, int>>> calls;
  for (const auto& [piece, outermost] : taps)
    calls[std::string(module_of(piece.name))].emplace(outermost, TapKey::parse(piece.name).call);
  std::map<std::pair<std::string, int>, int> numbers;
  for (const auto& [module, in_order] : calls) {
    std::set<int> sorted;
    for (const auto& each : in_order) sorted.insert(each.second);
    for (const auto& each : in_order) numbers[{module, each.second}] = sorted.extract(sorted.begin()).value();
  }
  for (auto& [piece, outermost] : taps) {
    TapKey key = TapKey::parse(piece.name);
    key.call = numbers.at({key.module, key.call});
    piece.name = key.name();
  }
}

}  // namespace

RecordingFolder::RecordingFolder(fs::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error)) {
    if (!glob_matches("rank-*.taps", entry.path().filename().string())) continue;
    try {
      files_.push_back(read_file(entry.path()));
    } catch (const Json::exception&) {
      refuse(entry.path(), "it is damaged");
    }
  }
  if (error) refuse(folder_, "cannot read this recording: " + error.message());
  if (files_.empty())
    refuse(folder_, "this is no recording: it has no rank-0.taps, which lockstep.record() writes");
  std::ranges::sort(files_, {}, [](const File& each) { return rank_in(each.header); });
  check_ranks();
}

RecordingFolder::File RecordingFolder::read_file(const fs::path& path) {
  MessageFile messages(path);
  File file{path};
  int64_t taps = 0;
  while (std::optional<MessageFile::Message> message = messages.next()) {
    Json& body = message->body;
    if (file.header.is_null() && body.value("format", "") != "lockstep recording")
      refuse(path, "this is no recording");
    if (file.header.is_null() && body.at("version") != kVersion) {
      refuse(path, fmt::format("this recording has version {}, and this lockstep reads version {}",
                               body.at("version").dump(), kVersion));
    }
    taps += body.value("kind", "") == "tap" ? 1 : 0;
    (file.header.is_null() ? file.header : file.end) = std::move(body);
  }
  if (file.end.is_null() || file.end.at("kind") != "end" || file.end.at("taps") != taps) {
    refuse(path, fmt::format("this recording was cut short after {}: its rank was killed, is still running, "
                             "or did not leave its `with` block",
                             counted(taps, "tap")));
  }
  if (const Json& error = file.end.at("error"); !error.is_null())
    refuse(path, fmt::format("this recording was cut short after {} by {}", counted(taps, "tap"),
                             error.get<std::string>()));
  return file;
}

void RecordingFolder::check_ranks() const {
  const Json& first = files_.front().header;
  std::vector<int> absent;
  for (const File& each : files_) {
    if (each.header.at("ranks") != first.at("ranks") || each.header.at("jitter") != first.at("jitter") ||
        each.header.at("run") != first.at("run"))
      refuse(folder_, fmt::format("{} and {} are from different runs",
                                  files_.front().path.filename().string(), each.path.filename().string()));
  }
  const int expected = first.at("ranks").get<int>();
  for (int rank = 0; rank < std::min(expected, 1 << 16); ++rank) {
    if (!std::ranges::binary_search(files_, rank, {}, [](const File& each) { return rank_in(each.header); }))
      absent.push_back(rank);
  }
  if (!absent.empty())
    refuse(
        folder_,
        fmt::format("this recording lacks {} of {}; record on every rank, and gather the files of all hosts",
                    rank_list(absent), expected));
  if (ranks() != expected)
    refuse(folder_, fmt::format("it has {} files for {}", ranks(), counted(expected, "rank")));
  if (std::ranges::all_of(files_, [](const File& each) { return each.end.at("taps") == 0; }))
    refuse(folder_,
           "this recording has no tap: no module of the model was called inside the `with` block, outside "
           "compiled code, and in the chosen `calls`");
  for (const Json& glob : files_.front().end.at("unmatched")) {
    const auto is_unmatched = [&](const File& each) {
      return std::ranges::count(each.end.at("unmatched"), glob) > 0;
    };
    if (std::ranges::all_of(files_, is_unmatched))
      refuse(folder_, fmt::format("the glob '{}' in its `modules` matched no module that was called",
                                  glob.get<std::string>()));
  }
}

DType RecordingFolder::dtype() const {
  Json counts = Json::object();
  for (const File& each : files_) {
    for (const auto& [name, count] : each.end.at("dtypes").items())
      counts[name] = counts.value(name, int64_t{0}) + count.get<int64_t>();
  }
  return dtype_of_taps(counts);
}

std::vector<std::string> RecordingFolder::left_out() const {
  std::vector<std::string> parts = files_.front().end.at("left_out");
  if (ranks() > 1 && files_.front().end.at("own_taps").empty()) parts.emplace_back(kAfterLastModule);
  return parts;
}

RecordingFolder::Replayed RecordingFolder::replay(
    const Layout& layout, const RunNotes& reference,
    const std::function<void(const std::vector<RankPiece>&)>& add) const {
  const KeyMatcher keys(reference);
  Replayed replayed;
  // The pieces are views of the files, so they take no memory until they are compared.
  std::list<std::vector<RankPiece>> taps;
  std::map<std::string, decltype(taps)::iterator> places;
  for (const File& file : files_) {
    RunNotes notes;
    notes.script = ScriptNotes::from_json(file.end);
    notes.structure = file.end.at("structure");
    const std::map<std::string, std::string> own_keys = notes.keys();
    ScriptRank rank(layout, reference.script ? reference : notes);
    MessageFile messages(file.path);
    messages.next();
    std::vector<CalledTap> own;
    while (const std::optional<MessageFile::Message> message = messages.next()) {
      if (rank.take_digests(message->body) || message->body.at("kind") != "tap") continue;
      TapPiece piece = rank.piece_of(message->body, message->tensor);
      piece.name = keys.name_for(piece.name, own_keys);
      const auto outermost = message->body.at("outermost").get<int64_t>();
      own.emplace_back(piece, outermost);
      if (const auto output = rank.output_for(piece.name))
        own.emplace_back(piece, outermost).first.name = *output;
    }
    renumber_calls(own);
    auto next = taps.end();
    for (auto& [piece, outermost] : own) {
      // A tap that earlier ranks lack comes after this rank's tap before it.
      const auto [place, is_new] = places.try_emplace(piece.name);
      if (is_new) place->second = taps.emplace(next);
      place->second->push_back({rank_in(file.header), std::move(piece)});
      next = std::next(place->second);
    }
    replayed.weights.push_back(rank.weights());
    replayed.inputs.push_back(rank.inputs());
    notes.script->inputs = rank.inputs();
    if (ranks() == 1) notes.weights = rank.weights();
    if (&file == &files_.front()) replayed.notes = std::move(notes);
  }
  for (const std::vector<RankPiece>& pieces : taps) add(pieces);
  return replayed;
}

}  // namespace lockstep

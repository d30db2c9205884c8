#include "taps/shard_server.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>

#include "core/checksum.h"
#include "core/progress_marker.h"

namespace lockstep {
namespace {

// For a smaller sample, the messages would take longer than sending its values.
constexpr int64_t kMinSampleElements = kExactMedianElements;

bool is_large(const AnnouncedTap& tap) {
  int64_t elements = 0;
  for (const AnnouncedTap::Piece& piece : tap.pieces) elements += element_count(piece.label.shape);
  const PieceLabel& first = tap.label();
  return elements > kMinSampleElements * first.samples.size() && element_count(first.shape) > 0 &&
         !first.shape.empty() && std::ranges::none_of(tap.pieces, [](const AnnouncedTap::Piece& piece) {
           return piece.label.placement.stage.has_value();
         });
}

const AnnouncedTap::Piece& piece_of(const AnnouncedTap& tap, int rank) {
  return *std::ranges::find(tap.pieces, rank, &AnnouncedTap::Piece::rank);
}

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + (static_cast<double>(now.tv_nsec) / 1e9);
}

}  // namespace

const Judge::Sources& ShardServer::sources() { return sources_ ? *sources_ : sources_.emplace(open_()); }

void ShardServer::add(std::vector<AnnouncedTap> taps, Judge* judge) {
  if (kept_.empty() && std::ranges::none_of(taps, is_large)) {
    for (const AnnouncedTap& tap : taps) received_bytes_ += judge != nullptr ? tap.bytes() : 0;
    deliver_to_first(group_, taps, [&](size_t /*index*/, const Pieces& pieces) { judge->add(pieces); });
    return;
  }
  const uint64_t first = count_;
  for (AnnouncedTap& tap : taps) kept_[count_++] = {std::move(tap)};
  serve([&] { judge_all(first, *judge); });
}

void ShardServer::judge_all(uint64_t first, Judge& judge) {
  for (uint64_t number = first; number < count_; ++number) {
    Kept& kept = kept_.at(number);
    try {
      if (is_large(kept.tap) && judge.add_shards(as_sharded(number))) continue;
    } catch (const ShardUnreadable& error) {
      // Reading the whole tap reports a damaged file, or finds a tensor that was moved.
      fmt::print(stderr, "'{}' is compared on rank 0 alone: {}\n", kept.tap.label().name, error.what());
    }
    if (!*kept.fetched) {
      // The small taps after it come along.
      std::vector<uint64_t> numbers{number};
      size_t bytes = kept.tap.bytes();
      for (uint64_t next = number + 1; next < count_ && bytes < kTapBudgetBytes; ++next) {
        if (is_large(kept_.at(next).tap) || *kept_.at(next).fetched) continue;
        numbers.push_back(next);
        bytes += kept_.at(next).tap.bytes();
      }
      fetch(numbers);
    }
    judge.add(std::exchange(*kept.fetched, {}).value());
  }
}

ShardedTap ShardServer::as_sharded(uint64_t number) {
  const Kept& kept = kept_.at(number);
  ShardedTap tap{.has_varied_rows = kept.tap.label().has_varied_rows};
  for (const AnnouncedTap::Piece& piece : kept.tap.pieces) {
    const PieceLabel& label = piece.label;
    tap.pieces.push_back(
        {piece.rank, {label.name, label.samples, label.placement, Array(label.dtype, label.shape, nullptr)}});
  }
  tap.have_same_bytes = [this, number](int rank, int other) {
    AnnouncedTap& own = kept_.at(number).tap;
    if (std::ranges::any_of(own.pieces, [](const auto& piece) { return !piece.label.hash; })) {
      share_command({ShardCommand::Kind::hash, {number}});
      add_hashes(group_, {&own, 1});
    }
    return piece_of(own, rank).label.hash == piece_of(own, other).label.hash;
  };
  tap.run = [this, number](const ShardRequest& request) { return measure_on_all(number, request); };
  tap.fetch = [this, number, fetched = kept.fetched] {
    if (!*fetched) fetch({number});
    return std::exchange(*fetched, {}).value();
  };
  return tap;
}

void ShardServer::serve(const std::function<void()>& work) {
  if (group_.rank() > 0) {
    if (!kept_.empty()) answer_commands();
    return;
  }
  const bool have_listeners = !kept_.empty();
  work();
  if (!have_listeners) return;
  ShardCommand done{ShardCommand::Kind::done};
  for (const auto& [number, kept] : kept_) {
    if (kept.fetched.use_count() > 1 && !*kept.fetched) done.taps.push_back(number);
  }
  keep_only(share_command(done).taps);
}

void ShardServer::fetch_kept() {
  serve([&] {
    for (const auto& [number, kept] : kept_) fetch({number});
  });
}

ShardCommand ShardServer::share_command(const ShardCommand& command) {
  if (group_.size() == 1) return command;
  note_collective(kTapExchange);
  const std::string text = group_.share(group_.rank() == 0 ? encode(command) : "").front();
  note_collective("");
  return decode_command(text);
}

void ShardServer::answer_commands() {
  while (true) {
    const ShardCommand command = share_command({});
    if (command.kind == ShardCommand::Kind::done) {
      keep_only(command.taps);
      return;
    }
    if (command.kind == ShardCommand::Kind::deliver) {
      deliver_kept(command.taps);
    } else if (command.kind == ShardCommand::Kind::hash) {
      add_hashes(group_, {&kept_.at(command.taps.front()).tap, 1});
    } else {
      group_.gather(measure_own(command.taps.front(), command.request));
    }
  }
}

void ShardServer::keep_only(const std::vector<uint64_t>& numbers) {
  std::erase_if(kept_, [&](const auto& entry) { return std::ranges::count(numbers, entry.first) == 0; });
  mapped_.clear();
}

void ShardServer::fetch(const std::vector<uint64_t>& numbers) {
  share_command({ShardCommand::Kind::deliver, numbers});
  deliver_kept(numbers);
}

void ShardServer::deliver_kept(const std::vector<uint64_t>& numbers) {
  std::vector<AnnouncedTap> taps;
  taps.reserve(numbers.size());
  for (const uint64_t number : numbers) taps.push_back(kept_.at(number).tap);
  deliver_to_first(group_, taps, [&](size_t index, const Pieces& pieces) {
    *kept_.at(numbers[index]).fetched = pieces;
    received_bytes_ += taps[index].bytes();
  });
}

PassSums ShardServer::measure_on_all(uint64_t number, const ShardRequest& request) {
  share_command({ShardCommand::Kind::measure, {number}, request});
  const std::vector<std::string> answers = group_.gather(measure_own(number, request));
  if (const auto failed = std::ranges::find(answers, ""); failed != answers.end())
    throw ShardUnreadable(fmt::format("rank {} cannot read its reference", failed - answers.begin()));
  std::optional<PassSums> all;
  for (const SampleShard& shard : request.where.shards) {
    PassSums own = decode_sums(answers[shard.rank]);
    if (all) {
      all->add(own);
    } else {
      all = std::move(own);
    }
  }
  return std::move(all).value();
}

std::string ShardServer::measure_own(uint64_t number, const ShardRequest& request) {
  const double began = thread_seconds();
  const std::pair sample(number, request.sample);
  const bool is_first_pass = std::exchange(mapped_for_, sample) != sample;
  if (is_first_pass) mapped_.clear();
  PassSums sums;
  try {
    const Array expected = stored(request, request.expected);
    const auto centre =
        request.centre == Operand::none ? std::nullopt : std::optional(stored(request, request.centre));
    const std::vector<SampleShard>& shards = request.where.shards;
    if (const auto shard = std::ranges::find(shards, group_.rank(), &SampleShard::rank);
        shard != shards.end()) {
      const Array& own = piece_of(kept_.at(number).tap, shard->rank).values;
      const TensorPart part = part_of(request.where, *shard, own, expected, centre);
      sums = run_on_part(part, request.pass);
      for (const Interval& each : is_first_pass ? part.intervals : std::vector<Interval>())
        measured_bytes_ += each.size * size_of(own.dtype()) / (is_complex(own.dtype()) ? 2 : 1);
    }
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return "";
  }
  std::string answer = encode(std::move(sums));
  sent_sums_bytes_ += answer.size();
  measuring_seconds_ += thread_seconds() - began;
  return answer;
}

const Array& ShardServer::stored(const ShardRequest& request, Operand operand) {
  if (const auto found = mapped_.find(operand); found != mapped_.end()) return found->second;
  const auto& [reference, oracle, jitter] = sources();
  const std::shared_ptr<StoredTaps>& noisy = operand == Operand::oracle ? oracle : jitter;
  StoredTaps* run = (operand == Operand::reference ? reference : noisy).get();
  // A checksum covers a whole tensor, so the ranks take turns.
  const uint64_t turn =
      checksum(std::as_bytes(std::span(request.tap))) / 2 + request.sample + static_cast<int>(operand);
  const bool verifies = std::cmp_equal(turn % group_.size(), group_.rank());
  std::optional<Array> values =
      run == nullptr ? std::nullopt : run->mapped_tap(request.sample, request.tap, verifies);
  if (!values) throw ShardUnreadable(fmt::format("this rank finds no stored '{}'", request.tap));
  return mapped_[operand] = std::move(*values);
}

void ShardServer::log_totals() const {
  if (measured_bytes_ == 0) return;
  fmt::print(stderr,
             "this rank measured {} bytes of its own shards in {:.3f} s, which gave {} bytes of sums, and "
             "assembled {} bytes of taps\n",
             measured_bytes_, measuring_seconds_, sent_sums_bytes_, received_bytes_);
}

}  // namespace lockstep

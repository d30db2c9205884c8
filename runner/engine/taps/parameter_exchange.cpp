#include "taps/parameter_exchange.h"

#include <algorithm>
#include <span>

#include "core/checksum.h"
#include "core/progress_marker.h"
#include "os/heap.h"
#include "taps/announced_tap.h"

namespace lockstep {
namespace {

using Member = ParameterGroup::Member;

// In the order in which they are sent.
std::vector<Array*> arrays_of(Member& member) {
  std::vector<Array*> arrays{&member.values.weight};
  for (auto [has, values] : {std::pair{member.listed.has_gradient, &member.values.gradient},
                             std::pair{member.listed.has_update, &member.values.update}}) {
    if (has) arrays.push_back(*values ? &**values : &values->emplace());
  }
  return arrays;
}

// Collective. Returns one tap for each group, whose pieces are the arrays of its members.
std::vector<AnnouncedTap> announce(RunGroup& group, Subject& subject, std::span<ParameterGroup> parameters) {
  Manifest mine;
  for (ParameterGroup& parameter : parameters) {
    note_module(in_phase(Phase::gradient, parameter.name));
    for (Member& member : parameter.members) {
      if (member.rank != group.rank()) continue;
      member.values = subject.parameter(member.index);
      for (const Array* values : arrays_of(member)) {
        note_heap_turnover(values->bytes().size());
        mine.pieces.push_back(
            {parameter.name, {}, {}, values->dtype(), values->shape(), wide_checksum(values->bytes())});
      }
    }
  }
  std::vector<Manifest> manifests;
  for (const std::string& message : group.share(encode(std::move(mine))))
    manifests.push_back(decode_manifest(message));
  std::vector<size_t> next(manifests.size());
  std::vector<AnnouncedTap> taps;
  for (ParameterGroup& parameter : parameters) {
    AnnouncedTap& tap = taps.emplace_back();
    for (Member& member : parameter.members) {
      for (const Array* values : arrays_of(member))
        tap.pieces.push_back({member.rank, manifests[member.rank].pieces.at(next[member.rank]++), *values});
    }
  }
  return taps;
}

}  // namespace

bool compare_parameters(RunGroup& group, Subject& subject, const std::vector<ListedParameter>& own,
                        const BackwardNotes& reference, Range batch, Judge* judge) {
  constexpr int64_t kElementsAtOnce = int64_t{1} << 20;
  if (judge != nullptr) judge->finish_backward(batch);
  std::vector<std::vector<ListedParameter>> by_rank;
  bool has_changed = false;
  for (const std::string& message : group.share(encode(own))) {
    has_changed |=
        std::ranges::any_of(by_rank.emplace_back(decode_parameters(message)), &ListedParameter::has_update);
  }
  std::vector<ParameterGroup> all = group_parameters(by_rank, reference);
  for (auto first = all.begin(); first != all.end();) {
    auto end = first;
    for (int64_t elements = 0; end != all.end() && elements < kElementsAtOnce; ++end) {
      for (const Member& member : end->members) elements += element_count(member.listed.shape);
    }
    std::vector some(std::make_move_iterator(std::exchange(first, end)), std::make_move_iterator(end));
    deliver_to_first(group, announce(group, subject, some),
                     [&](size_t index, const std::vector<RankPiece>& pieces) {
                       auto piece = pieces.begin();
                       for (Member& member : some[index].members) {
                         for (Array* values : arrays_of(member)) *values = piece++->piece.values;
                       }
                       judge->add_parameter(some[index], batch);
                     });
  }
  return has_changed;
}

}  // namespace lockstep

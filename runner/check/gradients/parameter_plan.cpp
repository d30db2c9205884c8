#include "gradients/parameter_plan.h"

#include <algorithm>
#include <map>

namespace lockstep {
namespace {

using Member = ParameterGroup::Member;

// "blocks.0." for "blocks.0.weight" or "blocks.0.attn.", and "" for "weight".
std::string parent_of(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  return std::string(name.substr(0, name.rfind('.') + 1));
}

bool is_trained(const Member& member) { return member.listed.has_gradient || member.listed.has_update; }

// A parameter that only the variant has may hold those of its parent module that the variant does not train.
void add_fused_members(std::vector<ParameterGroup>& groups, const BackwardNotes& reference) {
  for (ParameterGroup& group : groups) {
    if (!reference.trained.contains(group.name) || std::ranges::any_of(group.members, is_trained)) continue;
    for (const ParameterGroup& other : groups) {
      if (reference.parameters.contains(other.name) ||
          !group.name.starts_with(parent_of(parent_of(other.name))))
        continue;
      for (const Member& member : other.members) {
        if (is_trained(member)) group.members.emplace_back(member).is_fused = true;
      }
    }
  }
}

}  // namespace

std::vector<ParameterGroup> group_parameters(const std::vector<std::vector<ListedParameter>>& by_rank,
                                             const BackwardNotes& reference) {
  std::vector<ParameterGroup> groups;
  std::map<std::string, size_t> places;
  // By module: the index of its first group.
  std::map<std::string, int64_t> modules;
  const auto group_named = [&](const std::string& name) -> ParameterGroup& {
    modules.try_emplace(parent_of(name), groups.size());
    const auto [entry, is_new] = places.try_emplace(name, groups.size());
    return is_new ? groups.emplace_back(ParameterGroup{name}) : groups[entry->second];
  };
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    for (size_t index = 0; index < by_rank[rank].size(); ++index) {
      const ListedParameter& listed = by_rank[rank][index];
      const auto known = std::ranges::find_if(
          listed.names, [&](const std::string& name) { return reference.parameters.contains(name); });
      std::vector<Member>& members =
          group_named(known == listed.names.end() ? listed.names.at(0) : reference.parameters.at(*known))
              .members;
      members.push_back(
          {rank, index, listed, static_cast<int>(std::ranges::count(members, rank, &Member::rank))});
    }
  }
  for (const std::string& name : reference.trained) group_named(name);
  for (ParameterGroup& group : groups) std::ranges::stable_sort(group.members, {}, &Member::copy);
  add_fused_members(groups, reference);
  std::erase_if(groups, [&](const ParameterGroup& group) {
    return !reference.trained.contains(group.name) && std::ranges::none_of(group.members, is_trained);
  });
  std::ranges::stable_sort(groups, {}, [&](const ParameterGroup& group) {
    return std::pair(!reference.parameters.contains(group.name), -modules.at(parent_of(group.name)));
  });
  return groups;
}

}  // namespace lockstep

#include "results/rank_protocol.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <stdexcept>

namespace lockstep {
namespace {

// In the order of RankCommand::Kind.
constexpr std::array<std::string_view, 4> kCommandKinds{"join", "run", "benchmark", "doctor"};

}  // namespace

// Not JSON, because a path need not be UTF-8. The path comes last, so it may contain spaces.
std::string RankCommand::encode() const {
  return fmt::format("{} {} {} {}", kCommandKinds.at(static_cast<size_t>(kind)), launch, device,
                     folder.string());
}

RankCommand RankCommand::decode(const std::string& text) {
  RankCommand command;
  std::istringstream words(text);
  std::string name;
  words >> name >> command.launch >> command.device;
  const auto* found = std::ranges::find(kCommandKinds, name);
  if (found == kCommandKinds.end() || words.get() != ' ')
    throw std::runtime_error("this program is started by `lockstep`, not by hand");
  command.kind = static_cast<Kind>(found - kCommandKinds.begin());
  command.folder = text.substr(static_cast<size_t>(words.tellg()));
  return command;
}

}  // namespace lockstep

#include "script/spreads.h"

#include "core/untrusted_json.h"

namespace lockstep {

std::vector<Spread> spreads_from(const Json& spreads, const Layout& layout) {
  if (spreads.empty()) return {};
  std::vector<Spread> all;
  for (const NamedAxis& axis : layout.axes()) {
    const Json given = spreads.value(axis.name, Json::object());
    const std::string kind = given.value("kind", "");
    Spread& spread = all.emplace_back();
    if (kind == "replicated") spread.kind = Spread::Kind::replicated;
    if (kind == "partial") spread.kind = Spread::Kind::partial;
    if (kind == "shard")
      spread = {Spread::Kind::shard, integer_in<int>(given.at("axis")),
                integers_in<int64_t>(given.at("segments"))};
  }
  return all;
}

}  // namespace lockstep

#include "family/parts.h"

#include <fmt/format.h>

namespace lockstep {

void add_qkv(Blueprint& blueprint, const std::string& attention, const QkvNames& names, LinearSpec projection,
             int64_t head_dim) {
  projection.split = Split::column;
  for (const char* name : names.linears)
    blueprint.add_linear(fmt::format("{}.{}", attention, name), projection);
  for (const char* name : names.norms) {
    blueprint.add_weight(fmt::format("{}.{}.weight", attention, name), {head_dim});
  }
}

void add_gated_linears(Blueprint& blueprint, const std::string& in, const std::string& out, int64_t width,
                       int64_t hidden) {
  blueprint.add_linear(in, {width, 2 * hidden, false, Split::column, {hidden, hidden}});
  blueprint.add_linear(out, {hidden, width, false, Split::row});
}

}  // namespace lockstep

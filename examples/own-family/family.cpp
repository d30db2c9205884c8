// What the encoder is made of. This half needs no LibTorch: `lockstep plan` holds a case against it.

#include "models/family.h"

#include <fmt/format.h>

#include "models/parts.h"
#include "settings.h"

namespace encoder {
namespace {

using namespace lockstep;

Blueprint describe(ConfigReader& config, InputReader& inputs) {
  const Settings settings = read_settings(config);
  const int64_t width = settings.width();
  const int64_t tokens = inputs.tensor("x", {{kBatch, kAny, width}})[1];
  inputs.finish();

  Blueprint blueprint{.heads = settings.heads};
  for (int64_t i = 0; i < settings.layers; ++i) {
    const std::string block = fmt::format("blocks.{}", i);
    // `tp` cuts the first linears of each half by columns, and the last by rows.
    add_qkv(blueprint, block + ".attn", kOwnQkv, {width, width}, settings.head_dim);
    blueprint.add_linear(block + ".attn.to_out", {width, width, true, Split::row});
    blueprint.add_linear(block + ".ff.net.0.proj", {width, 4 * width, true, Split::column});
    blueprint.add_linear(block + ".ff.net.2", {4 * width, width, true, Split::row});
  }
  // For the estimate of storage.
  blueprint.block_tap_elements = (settings.layers + 1) * tokens * width;
  blueprint.tap_elements = 24 * blueprint.block_tap_elements;
  return blueprint;
}

const FamilyRegistration kFamily({.name = "encoder", .class_name = "Encoder", .describe = describe});

}  // namespace
}  // namespace encoder

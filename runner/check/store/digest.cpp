#include "store/digest.h"

#include <cmath>
#include <stdexcept>

#include "core/checksum.h"

namespace lockstep {

TensorDigest digest_of(const Array& values, bool with_sketch) {
  return {values.dtype(), values.shape(), checksum(values.bytes()),
          with_sketch ? std::optional(sketch_of(values)) : std::nullopt};
}

Json to_json(const TensorDigests& digests) {
  Json list = Json::array();
  for (const auto& [key, digest] : digests) {
    Json& json = list.emplace_back();
    json[key.kind == TensorKey::Kind::input ? "input" : "tap"] = key.name;
    json["sample"] = key.sample;
    json["dtype"] = name_of(digest.dtype);
    json["shape"] = digest.shape;
    json["xxh3"] = digest.hash;
    // The norm of huge float64 values can be infinite, which JSON cannot represent.
    if (!digest.sketch || !std::isfinite(digest.sketch->norm)) continue;
    json["norm"] = digest.sketch->norm;
    json["sketch"] = digest.sketch->sums;
  }
  return list;
}

TensorDigests digests_from_json(const Json& json) {
  TensorDigests digests;
  for (const Json& each : json) {
    const bool is_input = each.contains("input");
    const std::optional<DType> dtype = parse_dtype(each.at("dtype").get<std::string>());
    if (!dtype) throw std::invalid_argument("a digest has an unknown dtype");
    TensorDigest digest{*dtype, each.at("shape").get<Shape>(), each.at("xxh3").get<uint64_t>()};
    if (each.contains("sketch"))
      digest.sketch = {each.at("sketch").get<decltype(Sketch::sums)>(), each.at("norm").get<double>()};
    digests.emplace(
        TensorKey{is_input ? TensorKey::Kind::input : TensorKey::Kind::tap,
                  each.at(is_input ? "input" : "tap").get<std::string>(), each.at("sample").get<int64_t>()},
        std::move(digest));
  }
  return digests;
}

}  // namespace lockstep

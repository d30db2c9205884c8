#include "taps/jitter_sink.h"

#include <cmath>
#include <vector>

#include "core/element.h"
#include "core/tap_key.h"
#include "inputs/random.h"

namespace lockstep {

void JitterSink::add(TapPiece piece) {
  if (taps_.wants(piece.name)) taps_.add(std::move(piece));
}

std::optional<Array> JitterSink::substitute(const TapPiece& piece) {
  const Array& values = piece.values;
  const double epsilon = epsilon_of(values.dtype());
  if (epsilon == 0 || is_output(piece.name) || is_probe(piece.name)) return std::nullopt;
  // A container or a dropout that only passes a tensor on does not round it again.
  if (same_bits(values, latest_)) return std::nullopt;
  // The noise does not depend on the rank, so that replicas stay equal.
  const RandomStream stream(seed_, "jitter:" + piece.name, piece.samples.begin);
  const Array jittered(values.dtype(), values.shape());
  with_element_type(values.dtype(), [&]<typename T>() {
    using Real = std::conditional_t<std::is_class_v<T>, float, T>;
    const std::span<const T> source = values.as<const T>();
    const std::span<T> target = jittered.as<T>();
    std::vector<float> noise(source.size());
    stream.normal(0, 0, epsilon / 2, noise);
    for (size_t i = 0; i < source.size(); ++i) {
      const auto value = static_cast<double>(static_cast<Real>(source[i]));
      const auto moved = static_cast<T>(static_cast<Real>(value + (value * noise[i])));
      // A mask constant at the end of the range must stay finite.
      target[i] = std::isfinite(static_cast<double>(static_cast<Real>(moved))) ? moved : source[i];
    }
  });
  return latest_ = jittered;
}

}  // namespace lockstep

// lockstep-bench statistics DTYPE ELEMENTS | writing FOLDER TAP_BYTES TAPS | weights ELEMENTS | alignment
// DTYPE TOKENS Reads the name of a piece of work from each line of stdin, runs it, and prints the seconds
// that it took.

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <iostream>
#include <map>

#include "align/row_map.h"
#include "compare/measure.h"
#include "inputs/random.h"
#include "os/file_io.h"
#include "store/activation_file.h"

namespace lockstep {
namespace {

using Works = std::map<std::string, std::function<double()>>;

constexpr int64_t kChannels = 4096;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Reads the arrays in step, as a comparison must. The oracle is twice as wide as the others, or is null.
#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
uint64_t read_all(const uint64_t* reference, const uint64_t* variant, const uint64_t* oracle, size_t words) {
  uint64_t sum = 0;
  if (oracle == nullptr) {
    for (size_t i = 0; i < words; ++i) sum += reference[i] + variant[i];
  } else {
    for (size_t i = 0; i < words; ++i) sum += reference[i] + variant[i] + oracle[2 * i] + oracle[(2 * i) + 1];
  }
  return sum;
}

Works statistics(DType dtype, int64_t elements) {
  const Shape shape{elements / kChannels, kChannels};
  const Array truth = random_weight(0, "truth", shape, DType::float32, std::nullopt);
  const auto near_truth = [&](DType type, float step) {
    const Array values = Array::zeros(DType::float32, shape);
    const std::span<float> own = values.as<float>();
    const std::span<const float> from = truth.as<const float>();
    for (size_t i = 0; i < own.size(); ++i) own[i] = from[i] * (1 + (step * from[(i * 7) % own.size()]));
    return values.cast(type);
  };
  const auto noise = static_cast<float>(50 * epsilon_of(dtype));
  const Array reference = near_truth(dtype, noise);
  const Array variant = near_truth(dtype, -noise);
  const Array oracle = truth.cast(dtype == DType::float32 ? DType::float64 : DType::float32);

  Works works;
  for (const Rule rule : {Rule::allclose, Rule::calibrated}) {
    const std::string name = rule == Rule::allclose ? "allclose" : "calibrated";
    const auto third = rule == Rule::calibrated ? std::optional(oracle) : std::nullopt;
    works[name] = [=] {
      return seconds_of(
          [&] { measure(reference, variant, third, tolerance_for({.rule = rule}, dtype, dtype)); });
    };
    works["read " + name] = [=] {
      const std::span<const uint64_t> ours = reference.as<const uint64_t>();
      const uint64_t* wide = third ? third->as<const uint64_t>().data() : nullptr;
      return seconds_of([&] {
        [[maybe_unused]] const volatile uint64_t kept =
            read_all(ours.data(), variant.as<const uint64_t>().data(), wide, ours.size());
      });
    };
  }
  return works;
}

// Both writers stop at the page cache, because waiting for the disk would hide any difference.
Works writing(const std::filesystem::path& folder, int64_t tap_bytes, int taps) {
  const Array tap =
      random_weight(0, "tap", {tap_bytes / 4 / kChannels, kChannels}, DType::float32, std::nullopt);
  const auto with_hdf5 = [=] {
    ActivationWriter file(folder / "taps.h5", "bench", "variant");
    return seconds_of([&] {
      for (int i = 0; i < taps; ++i) file.add_tap(0, std::to_string(i), tap);
    });
  };
  const auto with_write = [=] {
    const FileDescriptor file = open_file(folder / "taps", O_WRONLY | O_CREAT);
    const double seconds = seconds_of([&] {
      for (int i = 0; i < taps; ++i) {
        if (write(file.get(), tap.bytes().data(), tap_bytes) != tap_bytes)
          throw std::runtime_error("cannot write");
      }
    });
    std::filesystem::remove(folder / "taps");
    return seconds;
  };
  return {{"hdf5", with_hdf5}, {"write", with_write}};
}

Works weights(int64_t elements) {
  const Shape shape{elements / kChannels, kChannels};
  const auto draw = [=] { random_weight(0, "weight", shape, DType::bfloat16, std::nullopt); };
  return {{"draw", [=] { return seconds_of(draw); }}};
}

// A tap in zigzag over four ranks. Its channels are whole, or are three segments that two ranks split.
Works alignment(DType dtype, int64_t tokens) {
  constexpr int64_t kWidth = 3072;
  const Array exact = random_weight(0, "tap", {tokens, kWidth}, DType::float32, std::nullopt);
  const auto search = [=](int64_t shards, float scale) {
    RowTables tables{
        {}, exact.cast(dtype), {{0, tokens}}, std::vector(tokens, RowKind::required), epsilon_of(dtype)};
    for (int rank = 0; rank < 4 * shards; ++rank) {
      const Array rows =
          exact.take(0, {split_range(tokens, 8, rank / shards), split_range(tokens, 8, 7 - (rank / shards))});
      const Array own = rows.take(1, split_segments(Shape(3, kWidth / 3), shards, rank % shards));
      for (float& value : own.as<float>()) value *= scale;
      tables.pieces.push_back({rank, 1, own.cast(dtype)});
    }
    RowMap map;
    const double seconds = seconds_of([&] {
      map = find_rows(tables, (shards > 1 ? find_columns(tables) : contiguous_columns(tables)).value());
    });
    if (map.found != (scale > 0 ? tokens * shards : 0)) throw std::runtime_error("the map is wrong");
    return seconds;
  };
  const auto rounded = static_cast<float>(1 + epsilon_of(dtype));
  return {{"rows", [=] { return search(1, rounded); }},
          {"rows and channels", [=] { return search(2, rounded); }},
          {"wrong values", [=] { return search(1, -1); }}};
}

Works works_of(const std::vector<std::string>& words) {
  if (words.at(0) == "statistics")
    return statistics(parse_dtype(words.at(1)).value(), std::stoll(words.at(2)));
  if (words.at(0) == "alignment") return alignment(parse_dtype(words.at(1)).value(), std::stoll(words.at(2)));
  if (words.at(0) == "weights") return weights(std::stoll(words.at(1)));
  return writing(words.at(1), std::stoll(words.at(2)), std::stoi(words.at(3)));
}

void serve_timings(const std::vector<std::string>& words) {
  const Works works = works_of(words);
  for (std::string name; std::getline(std::cin, name);) {
    fmt::print("{}\n", works.at(name)());
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    lockstep::serve_timings({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep-bench: %s\n", error.what());
    return 1;
  }
}

// Gives each fuzz target its seeds, its traps, every cut of a seed, and seeded mutations.
// `fuzz-tests TARGET FILE…` instead gives it those files, such as one that libFuzzer kept.

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <random>
#include <span>

#include "fuzz/targets.h"

namespace lockstep::fuzz {
namespace {

constexpr int kRounds = 1000;

std::string mutated(std::string bytes, std::mt19937& random) {
  const size_t at = random() % bytes.size();
  const std::string& word = dictionary()[random() % dictionary().size()];
  switch (random() % 5) {
    case 0:
      bytes[at] = static_cast<char>(random());
      return bytes;
    case 1:
      return bytes.erase(at, 1 + (random() % 8));
    case 2:
      return bytes.insert(at, bytes.substr(random() % bytes.size(), random() % 32));
    case 3:
      // The same size, so that a length in front of it stays true.
      return bytes.replace(at, word.size(), word);
    default:
      const size_t digit = std::min(bytes.find_first_of("0123456789", at), bytes.size() - 1);
      return bytes.replace(digit, 1, word);
  }
}

bool passes(const Target& target) {
  const bool took_seeds = std::ranges::all_of(target.seeds, target.read);
  const bool refused_traps = std::ranges::none_of(target.traps, target.read);
  for (const std::string& seed : target.seeds) {
    for (size_t size = 0; size < seed.size(); ++size) target.read(seed.substr(0, size));
  }
  std::mt19937 random(1);
  int taken = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string bytes = mutated(target.seeds[round % target.seeds.size()], random);
    if (round % 3 == 0 && !bytes.empty()) bytes = mutated(bytes, random);
    taken += target.read(bytes) ? 1 : 0;
  }
  std::printf("%s: %s its seeds, %s its traps, and took %d of %d mutations\n", target.name.c_str(),
              took_seeds ? "took" : "DID NOT take", refused_traps ? "refused" : "DID NOT refuse", taken,
              kRounds);
  // Mutations that are all taken, or all refused, would show little.
  return took_seeds && refused_traps && taken > 0 && taken < kRounds;
}

int replay(const std::string& name, std::span<char*> files) {
  const std::vector<Target> all = targets();
  const auto target = std::ranges::find(all, name, &Target::name);
  for (const char* file : files) {
    std::ifstream stream(file, std::ios::binary);
    if (target == all.end() || !stream) {
      std::fprintf(stderr, "there is no target %s, or no file %s\n", name.c_str(), file);
      return 2;
    }
    const std::string bytes(std::istreambuf_iterator<char>(stream), {});
    std::printf("%s: %s\n", file, target->read(bytes) ? "taken" : "refused");
  }
  return 0;
}

}  // namespace
}  // namespace lockstep::fuzz

int main(int argc, char** argv) {
  using namespace lockstep::fuzz;
  if (argc > 2) return replay(argv[1], {argv + 2, argv + argc});
  const std::vector<Target> all = targets();
  return std::ranges::count_if(all, passes) == std::ssize(all) ? 0 : 1;
}

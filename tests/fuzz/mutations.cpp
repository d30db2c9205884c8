// Runs each fuzz target on its seeds, its invalid inputs, every prefix of a seed, and seeded mutations.
// `fuzz-tests TARGET FILE…` runs one target on those files instead, such as a crash that libFuzzer saved.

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
      // Keeps the size, so that length fields stay valid.
      return bytes.replace(at, word.size(), word);
    default:
      const size_t digit = std::min(bytes.find_first_of("0123456789", at), bytes.size() - 1);
      return bytes.replace(digit, 1, word);
  }
}

bool passes(const Target& target) {
  const bool accepted_seeds = std::ranges::all_of(target.seeds, target.read);
  const bool rejected_invalid = std::ranges::none_of(target.invalid_inputs, target.read);
  for (const std::string& seed : target.seeds) {
    for (size_t size = 0; size < seed.size(); ++size) target.read(seed.substr(0, size));
  }
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string bytes = mutated(target.seeds[round % target.seeds.size()], random);
    if (round % 3 == 0 && !bytes.empty()) bytes = mutated(bytes, random);
    accepted += target.read(bytes) ? 1 : 0;
  }
  std::printf("%s: %s its seeds, %s its invalid inputs, and accepted %d of %d mutations\n",
              target.name.c_str(), accepted_seeds ? "accepted" : "DID NOT accept",
              rejected_invalid ? "rejected" : "DID NOT reject", accepted, kRounds);
  // Mutations that are all accepted, or all rejected, would show little.
  return accepted_seeds && rejected_invalid && accepted > 0 && accepted < kRounds;
}

int run_on_files(const std::string& name, std::span<char*> files) {
  const std::vector<Target> all = targets();
  const auto target = std::ranges::find(all, name, &Target::name);
  for (const char* file : files) {
    std::ifstream stream(file, std::ios::binary);
    if (target == all.end() || !stream) {
      std::fprintf(stderr, "there is no target %s, or no file %s\n", name.c_str(), file);
      return 2;
    }
    const std::string bytes(std::istreambuf_iterator<char>(stream), {});
    std::printf("%s: %s\n", file, target->read(bytes) ? "accepted" : "rejected");
  }
  return 0;
}

}  // namespace
}  // namespace lockstep::fuzz

int main(int argc, char** argv) {
  using namespace lockstep::fuzz;
  if (argc > 2) return run_on_files(argv[1], {argv + 2, argv + argc});
  const std::vector<Target> all = targets();
  return std::ranges::count_if(all, passes) == std::ssize(all) ? 0 : 1;
}

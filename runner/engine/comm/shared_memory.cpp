#include "comm/shared_memory.h"

#include <fstream>

namespace lockstep {

std::set<std::string> mapped_segments() {
  std::set<std::string> segments;
  std::ifstream maps("/proc/self/maps");
  for (std::string word; maps >> word;) {
    if (word.starts_with("/dev/shm/sm_segment.") || word.starts_with("/dev/shm/vader_segment."))
      segments.insert(word);
  }
  return segments;
}

}  // namespace lockstep

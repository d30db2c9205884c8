#include "os/log_limit.h"

#include <string>

#include "os/file_io.h"

namespace lockstep {

void limit_log(const std::filesystem::path& log, uint64_t limit) {
  const uint64_t size = std::filesystem::file_size(log);
  if (size <= limit) return;
  const std::string latest = read_file(log, size - (limit / 4));
  std::filesystem::resize_file(log, limit / 4);
  append_to_file(log, "\n[lockstep removed output here to limit the size of this log]\n" + latest);
}

}  // namespace lockstep

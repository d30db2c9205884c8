#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/array.h"
#include "os/mapped_file.h"

namespace lockstep {

struct ZipMember {
  std::string name;
  uint64_t method = 0;
  bool is_encrypted = false;
  uint64_t crc = 0;
  // Where its bytes lie in the archive, which has been checked to hold them.
  uint64_t offset = 0;
  uint64_t stored_size = 0;
  uint64_t size = 0;
};

// In the archive's order. Both of these throw InputError.
std::vector<ZipMember> zip_members(const MappedFile& archive);
// Its bytes as uint8, verified against their CRC. Those that are stored as they are, are not copied.
Array unzip(const MappedFile& archive, const ZipMember& member);

}  // namespace lockstep

#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "core/array.h"
#include "core/json.h"
#include "os/mapped_file.h"

namespace lockstep {

// Reads the messages that python/lockstep/script/message_file.py wrote, one after another.
class MessageFile {
 public:
  struct Message {
    Json body;
    // A view of the file, if the body has a `dtype`.
    Array tensor;
  };

  // Throws InputError.
  explicit MessageFile(const std::filesystem::path& path) : file_(path) {}

  // Returns nothing after the last whole message. Throws InputError if the bytes are no message.
  std::optional<Message> next();

 private:
  MappedFile file_;
  size_t offset_ = 0;
};

}  // namespace lockstep

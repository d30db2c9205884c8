#include "script/message_file.h"

#include <fmt/format.h>

#include "core/untrusted_json.h"
#include "formats/stored_tensor.h"

namespace lockstep {

std::optional<MessageFile::Message> MessageFile::next() {
  constexpr size_t kLengthBytes = 8;
  constexpr size_t kAlignment = 64;
  const std::string_view rest = file_.contents().substr(std::min(offset_, file_.contents().size()));
  if (rest.size() <= kLengthBytes) return std::nullopt;
  const auto fail = [&] { file_.fail(fmt::format("it is damaged, or not lockstep's, at byte {}", offset_)); };
  const uint64_t length = little_endian(rest.substr(0, kLengthBytes));
  if (rest[kLengthBytes] != '{' || (kLengthBytes + length) % kAlignment != 0) fail();
  if (length > rest.size() - kLengthBytes) return std::nullopt;
  Message message;
  message.body = parse_shallow(rest.substr(kLengthBytes, length));
  if (!message.body.is_object()) fail();
  size_t size = kLengthBytes + length;
  if (message.body.contains("dtype")) {
    const std::optional<DType> dtype = parse_dtype(message.body.at("dtype").get<std::string>());
    const Shape shape = integers_in<int64_t>(message.body.at("shape"));
    const std::optional<uint64_t> bytes = dtype ? checked_byte_size(*dtype, shape) : std::nullopt;
    if (!bytes) fail();
    if (bytes.value() > rest.size() - size) return std::nullopt;
    message.tensor = Array(dtype.value(), shape, file_.from(offset_ + size));
    size += (bytes.value() + kAlignment - 1) / kAlignment * kAlignment;
  }
  offset_ += size;
  return message;
}

}  // namespace lockstep

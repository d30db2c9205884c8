#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/json.h"

namespace lockstep {

// Never throws: bytes that are not UTF-8, as a log line may have, are replaced.
std::string json_text(const Json& json, int indent = -1);

void write_document(const std::filesystem::path& file, const Json& document);

// Reads a JSON object whose `schema` is at most `known_schema`. Throws InputError, naming the file.
Json read_document(const std::filesystem::path& file, int known_schema);

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// Nothing for a key that is absent or null.
template <typename T>
std::optional<T> optional_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return std::nullopt;
  return found->template get<T>();
}

}  // namespace lockstep

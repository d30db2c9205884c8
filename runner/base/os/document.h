#pragma once

// Reads and writes lockstep's JSON files.

#include <filesystem>
#include <optional>
#include <string>

#include "core/json.h"

namespace lockstep {

// Serialises `json` and never throws. Invalid UTF-8, which log lines may contain, is replaced.
std::string json_text(const Json& json, int indent = -1);

// Replaces `file` atomically.
void write_document(const std::filesystem::path& file, const Json& document);

// Reads a JSON object whose `schema` is at most `known_schema`. Throws an InputError that names the file.
Json read_document(const std::filesystem::path& file, int known_schema);

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// Returns nullopt if the key is absent or null.
template <typename T>
std::optional<T> optional_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return std::nullopt;
  return found->template get<T>();
}

}  // namespace lockstep

#include "os/document.h"

#include <fmt/format.h>

#include <system_error>

#include "core/error.h"
#include "os/file_io.h"

namespace lockstep {

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void write_document(const std::filesystem::path& file, const Json& document) {
  replace_file(file, json_text(document, 2) + "\n");
}

Json read_document(const std::filesystem::path& file, int known_schema) {
  Json document;
  try {
    document = Json::parse(read_file(file), nullptr, false);
  } catch (const std::system_error& error) {
    throw InputError({file.string()}, "cannot read it: " + error.code().message());
  }
  if (!document.is_object() || !document["schema"].is_number_integer()) {
    throw InputError({file.string()}, "it is damaged, or was not written by lockstep");
  }
  if (const auto schema = document["schema"].get<int64_t>(); schema > known_schema) {
    throw InputError({file.string()}, fmt::format("it has schema {}, and this lockstep reads up to schema {}",
                                                  schema, known_schema));
  }
  return document;
}

}  // namespace lockstep

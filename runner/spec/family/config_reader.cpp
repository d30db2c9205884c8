#include "family/config_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "cases/limits.h"
#include "core/format.h"
#include "os/document.h"

namespace lockstep {
namespace {

// No model has a larger size, and products of a few such sizes still fit in 64 bits.
constexpr int64_t kLargestInteger = int64_t{1} << 24;

// Converts a quoted number or boolean to its value. Returns any other value unchanged.
Json unquoted(const Json& value) {
  if (!value.is_string()) return value;
  Json parsed = Json::parse(to_lower(value.get<std::string>()), nullptr, /*allow_exceptions=*/false);
  return parsed.is_number() || parsed.is_boolean() ? parsed : value;
}

std::optional<double> as_number(const Json& value) {
  const Json bare = unquoted(value);
  if (!bare.is_number() || !std::isfinite(bare.get<double>())) return std::nullopt;
  return bare.get<double>();
}

std::optional<int64_t> as_integer(const Json& value, int64_t least) {
  const std::optional<double> number = as_number(value);
  if (!number || *number != std::floor(*number)) return std::nullopt;
  if (*number < static_cast<double>(least) || *number > kLargestInteger) return std::nullopt;
  return static_cast<int64_t>(*number);
}

std::string expected_integer(const Json& value, int64_t least) {
  if (as_number(value) > kLargestInteger) return fmt::format("at most {}", kLargestInteger);
  return least == 1 ? "a positive integer" : fmt::format("an integer of at least {}", least);
}

}  // namespace

ConfigReader::ConfigReader(Config config, Location where)
    : config_(std::move(config)), where_(std::move(where)) {}

const Json* ConfigReader::find(const std::string& key) {
  if (std::ranges::count(known_, key) == 0) known_.push_back(key);
  const auto found = config_.find(key);
  return found == config_.end() ? nullptr : &found->second.value;
}

void ConfigReader::reject(const std::string& key, const std::string& expected) {
  const auto& [value, where] = config_.at(key);
  diagnostics_.add(where, fmt::format("'{}' must be {}, not {}", key, expected, json_text(value)));
}

int64_t ConfigReader::integer(const std::string& key, int64_t fallback, int64_t least) {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  // The blueprint lists every weight of every layer, so millions of layers would exhaust memory.
  if (key.find("layers") != std::string::npos && as_number(*value) > limits::kLayers) {
    reject(key, fmt::format("at most {}", limits::kLayers));
    return fallback;
  }
  const std::optional<int64_t> integer = as_integer(*value, least);
  if (!integer) reject(key, expected_integer(*value, least));
  return integer.value_or(fallback);
}

std::optional<int64_t> ConfigReader::optional_integer(const std::string& key,
                                                      std::optional<int64_t> fallback) {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (value->is_null()) return std::nullopt;
  if (const auto integer = as_integer(*value, 1)) return integer;
  reject(key, expected_integer(*value, 1) + " or null");
  return fallback;
}

std::vector<int64_t> ConfigReader::integers(const std::string& key, const std::vector<int64_t>& fallback) {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  std::vector<int64_t> integers;
  for (const Json& item : *value) {
    if (const auto integer = as_integer(item, 1)) integers.push_back(*integer);
  }
  if (value->is_array() && !integers.empty() && integers.size() == value->size()) return integers;
  reject(key, "a list of positive integers");
  return fallback;
}

double ConfigReader::number(const std::string& key, double fallback) {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (const auto number = as_number(*value); number && *number > 0) return *number;
  reject(key, "a positive number");
  return fallback;
}

bool ConfigReader::flag(const std::string& key, bool fallback) {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (const Json bare = unquoted(*value); bare.is_boolean()) return bare.get<bool>();
  reject(key, "true or false");
  return fallback;
}

void ConfigReader::fixed(const std::string& key, const Json& only) {
  const Json* value = find(key);
  if (value == nullptr || *value == only || unquoted(*value) == only) return;
  diagnostics_.add(config_.at(key).where, fmt::format("this family implements '{}' only as {}, not {}", key,
                                                      json_text(only), json_text(*value)));
}

void ConfigReader::require(bool holds, const std::string& key, const std::string& message) {
  if (holds || unmet_) return;
  const auto found = config_.find(key);
  unmet_ = {found == config_.end() ? where_ : found->second.where, message};
}

void ConfigReader::finish() {
  for (const auto& [key, given] : config_) {
    if (std::ranges::count(known_, key) > 0) continue;
    diagnostics_.add(given.where, fmt::format("unknown config key '{}'{}", key, suggestion(key, known_)));
  }
  diagnostics_.throw_if_any();
  // A failed require() may only follow from a default that replaced an invalid or misspelled key, so it is
  // reported last.
  if (unmet_) throw InputError(unmet_->where, unmet_->message);
}

}  // namespace lockstep

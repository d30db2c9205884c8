#include "family/config_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "cases/limits.h"
#include "core/suggestions.h"

namespace lockstep {
namespace {

// No model is wider or deeper than this, and products of a few such sizes still fit in 64 bits.
constexpr int64_t kLargestInteger = int64_t{1} << 24;

// The number or boolean that a quoted value spells; anything else as it is.
Json unquoted(const Json& value) {
  if (!value.is_string()) return value;
  std::string text = value.get<std::string>();
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  Json parsed = Json::parse(text, nullptr, /*allow_exceptions=*/false);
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

std::string integer_wanted(const Json& value, int64_t least) {
  if (as_number(value) > kLargestInteger) return fmt::format("at most {}", kLargestInteger);
  return least == 1 ? "a positive integer" : fmt::format("an integer of at least {}", least);
}

std::string shown(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

ConfigReader::ConfigReader(Config config, Location where, Unread unread, Guess guess)
    : config_(std::move(config)), where_(std::move(where)), unread_(std::move(unread)), guess_(guess) {
  // A checkpoint's value is not the one that was meant.
  for (const std::string& key : unread_.names) config_.erase(key);
}

template <typename T>
T ConfigReader::guessed(const std::string& key, const T& fallback, const T& another) {
  if (!is_unread(key)) return fallback;
  has_guessed_ = true;
  return guess_ == Guess::first ? fallback : another;
}

const Json* ConfigReader::find(const std::string& key) {
  if (std::ranges::count(known_, key) == 0) known_.push_back(key);
  const auto found = config_.find(key);
  return found == config_.end() ? nullptr : &found->second.value;
}

void ConfigReader::refuse(const std::string& key, const std::string& expected) {
  const auto& [value, where] = config_.at(key);
  bad_values_.push_back(key);
  diagnostics_.add(where, fmt::format("'{}' must be {}, not {}", key, expected, shown(value)));
}

int64_t ConfigReader::integer(const std::string& key, int64_t fallback, int64_t least) {
  const Json* value = find(key);
  if (value == nullptr) return guessed(key, fallback, std::max<int64_t>(2 * fallback, 1));
  // Each layer is listed weight by weight, which for millions would take all memory.
  if (key.find("layers") != std::string::npos && as_number(*value) > limits::kLayers) {
    refuse(key, fmt::format("at most {}", limits::kLayers));
    return fallback;
  }
  const std::optional<int64_t> integer = as_integer(*value, least);
  if (!integer) refuse(key, integer_wanted(*value, least));
  return integer.value_or(fallback);
}

std::optional<int64_t> ConfigReader::optional_integer(const std::string& key,
                                                      std::optional<int64_t> fallback) {
  const Json* value = find(key);
  if (value == nullptr) return guessed(key, fallback, std::optional(2 * fallback.value_or(1)));
  if (value->is_null()) return std::nullopt;
  if (const auto integer = as_integer(*value, 1)) return integer;
  refuse(key, integer_wanted(*value, 1) + " or null");
  return fallback;
}

std::vector<int64_t> ConfigReader::integers(const std::string& key, const std::vector<int64_t>& fallback) {
  const Json* value = find(key);
  std::vector<int64_t> integers;
  if (value == nullptr) {
    for (const int64_t each : fallback) integers.push_back(2 * each);
    return guessed(key, fallback, integers);
  }
  for (const Json& item : *value) {
    if (const auto integer = as_integer(item, 1)) integers.push_back(*integer);
  }
  if (value->is_array() && !integers.empty() && integers.size() == value->size()) return integers;
  refuse(key, "a list of positive integers");
  return fallback;
}

double ConfigReader::number(const std::string& key, double fallback) {
  const Json* value = find(key);
  if (value == nullptr) return guessed(key, fallback, 2 * fallback);
  if (const auto number = as_number(*value); number && *number > 0) return *number;
  refuse(key, "a positive number");
  return fallback;
}

bool ConfigReader::flag(const std::string& key, bool fallback) {
  const Json* value = find(key);
  if (value == nullptr) {
    const bool guess = guessed(key, fallback, !fallback);
    if (guess != fallback && !first_flipped_) first_flipped_ = {key, fallback};
    return guess;
  }
  if (const Json bare = unquoted(*value); bare.is_boolean()) return bare.get<bool>();
  refuse(key, "true or false");
  return fallback;
}

void ConfigReader::fixed(const std::string& key, const Json& only) {
  const Json* value = find(key);
  if (value == nullptr || *value == only || unquoted(*value) == only) return;
  bad_values_.push_back(key);
  diagnostics_.add(config_.at(key).where, fmt::format("this family implements '{}' only as {}, not {}", key,
                                                      shown(only), shown(*value)));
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
  // Only now is it known that no misspelt key left a default in its place.
  if (unmet_) throw InputError(has_guessed_ ? std::vector<Diagnostic>() : std::vector{*unmet_});
}

std::optional<ConfigReader> ConfigReader::mended() const {
  if (diagnostics_.empty() && !(unmet_ && first_flipped_)) return std::nullopt;
  Config config;
  Unread unread = unread_;
  unread.names.insert(bad_values_.begin(), bad_values_.end());
  for (const auto& [key, given] : config_) {
    if (std::ranges::count(known_, key) > 0) {
      config.emplace(key, given);
    } else if (const auto meant = likely_meant(key, known_)) {
      config[*meant] = given;
    } else {
      // A key that is like no other may stand for any.
      unread.others = true;
    }
  }
  if (diagnostics_.empty()) {
    // Guessed flags may exclude each other, so one goes back to its default.
    unread.names.erase(first_flipped_->first);
    config[first_flipped_->first] = {first_flipped_->second, where_};
  }
  return ConfigReader(std::move(config), where_, std::move(unread), guess_);
}

}  // namespace lockstep

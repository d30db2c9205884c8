#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cases/case.h"
#include "cases/draft.h"
#include "family/guess.h"

namespace lockstep {

// Typed access to `model.config` for a family. A bad value is recorded and the default is returned,
// so a family reads all of its keys and then calls finish().
class ConfigReader {
 public:
  // `where` stands for keys that were left out.
  ConfigReader(Config config, Location where, Unread unread = {}, Guess guess = Guess::first);

  // A positive integer, or one of at least `least`. A key with `layers` in its name has a lower limit.
  int64_t integer(const std::string& key, int64_t fallback, int64_t least = 1);
  // A positive integer that may be null.
  std::optional<int64_t> optional_integer(const std::string& key, std::optional<int64_t> fallback);
  std::vector<int64_t> integers(const std::string& key, const std::vector<int64_t>& fallback);
  // A positive number.
  double number(const std::string& key, double fallback);
  bool flag(const std::string& key, bool fallback);
  // An option of the original class that this family implements for the value `only` alone.
  void fixed(const std::string& key, const Json& only);

  // Records `message` at `key` unless `holds`. Silent after an earlier mistake, which may be its cause.
  void require(bool holds, const std::string& key, const std::string& message);
  // Throws InputError for what was recorded, and for keys that nobody read.
  void finish();

  // After finish() has thrown: a reader that takes those mistakes as mended, to find the ones behind them.
  // Nothing if there is no such reader, as when the values that were given contradict each other.
  std::optional<ConfigReader> mended() const;

 private:
  // The value given for `key`, or null if it was left out.
  const Json* find(const std::string& key);
  void refuse(const std::string& key, const std::string& expected);
  bool is_unread(const std::string& key) const { return unread_.others || unread_.names.contains(key); }
  // What stands for a key that was left out: its default, unless the key is unread and this the second guess.
  template <typename T>
  T guessed(const std::string& key, const T& fallback, const T& another);

  Config config_;
  Location where_;
  Unread unread_;
  Guess guess_;
  bool has_guessed_ = false;
  // A flag that was guessed to differ from its default, and that default.
  std::optional<std::pair<std::string, bool>> first_flipped_;
  std::vector<std::string> bad_values_;
  std::vector<std::string> known_;
  Diagnostics diagnostics_;
  std::optional<Diagnostic> unmet_;
};

}  // namespace lockstep

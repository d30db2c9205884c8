#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// Typed access to `model.config` for a family. A bad value is recorded and the default is returned,
// so a family reads all of its keys and then calls finish().
class ConfigReader {
 public:
  // `where` stands for keys that were left out.
  ConfigReader(Config config, Location where);

  // A positive integer, or one of at least `least`.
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

 private:
  // The value given for `key`, or null if it was left out.
  const Json* find(const std::string& key);
  void refuse(const std::string& key, const std::string& expected);

  Config config_;
  Location where_;
  std::vector<std::string> known_;
  Diagnostics diagnostics_;
  std::optional<Diagnostic> unmet_;
};

}  // namespace lockstep

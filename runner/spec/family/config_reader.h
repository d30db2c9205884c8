#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// Gives a family typed access to `model.config`. For an invalid value, a getter records an error and returns
// the default. A family reads all of its keys and then calls finish().
class ConfigReader {
 public:
  // `where` is the location for errors about absent keys.
  ConfigReader(Config config, Location where);

  // An integer of at least `least`. A key with "layers" in its name may be at most limits::kLayers.
  int64_t integer(const std::string& key, int64_t fallback, int64_t least = 1);
  // A positive integer that may be null.
  std::optional<int64_t> optional_integer(const std::string& key, std::optional<int64_t> fallback);
  std::vector<int64_t> integers(const std::string& key, const std::vector<int64_t>& fallback);
  // A positive number.
  double number(const std::string& key, double fallback);
  bool flag(const std::string& key, bool fallback);
  // Declares an option of the original class for which this family implements only the value `only`.
  void fixed(const std::string& key, const Json& only);

  // Records `message` at `key` if `holds` is false. It is reported only if there is no other error, because
  // another error may be its cause.
  void require(bool holds, const std::string& key, const std::string& message);
  // Throws InputError with the recorded errors and with any key that the family did not read.
  void finish();

  // The invalid values and unknown keys found so far. Unlike require(), they don't depend on any default.
  const Diagnostics& key_errors() const { return diagnostics_; }

 private:
  // The value given for `key`, or null if the key is absent.
  const Json* find(const std::string& key);
  void reject(const std::string& key, const std::string& expected);

  Config config_;
  Location where_;
  std::vector<std::string> known_;
  Diagnostics diagnostics_;
  std::optional<Diagnostic> unmet_;
};

}  // namespace lockstep

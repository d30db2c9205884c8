#include "perf/table_cells.h"

#include <fmt/format.h>

#include <array>

#include "core/format.h"

namespace lockstep::table_cells {
namespace {

std::string three_digits(double value) {
  const int decimals = value < 9.995 ? 2 : static_cast<int>(value < 99.95);
  return fmt::format("{:.{}f}", value, decimals);
}

}  // namespace

std::string milliseconds(const Json& ms) {
  if (ms.is_null()) return "-";
  const auto value = ms.get<double>();
  if (value == 0) return "0";
  if (value < 1) return three_digits(value * 1e3) + " µs";
  return value < 1e3 ? three_digits(value) + " ms" : three_digits(value / 1e3) + " s";
}

std::string scaled(const Json& count, const std::string& unit) {
  constexpr std::array kPrefixes{"", "k", "M", "G", "T", "P", "E"};
  if (count.is_null()) return "-";
  auto value = count.get<double>();
  size_t prefix = 0;
  for (; value >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) value /= 1e3;
  return fmt::format("{} {}{}", prefix == 0 ? fmt::format("{:.0f}", value) : three_digits(value),
                     kPrefixes.at(prefix), unit);
}

std::string bytes(const Json& count) { return count.is_null() ? "-" : byte_size(count.get<double>()); }

std::string count(const Json& count) { return count.is_null() ? "-" : count.dump(); }

std::string figure(const Json& value) {
  return value.is_null() ? "-" : fmt::format("{:.3g}", value.get<double>());
}

std::string device(const Json& environment) {
  const auto name = environment.at("device").get<std::string>();
  const Json& gpu = environment.at("gpu");
  if (!gpu.is_null()) return fmt::format("{} ({})", name, gpu.at("name").get<std::string>());
  return fmt::format("{}, {}", name,
                     counted(environment.at("numerics").at("threads").get<int64_t>(), "thread"));
}

}  // namespace lockstep::table_cells

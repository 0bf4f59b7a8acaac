#include "base/spelling.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <string_view>
#include <utility>

#include "base/parse.hpp"
#include "base/settings.hpp"

namespace xfer {
namespace {

constexpr std::string_view kPrefix = "FI_XFER";
constexpr size_t kLongestName = 100;

// The cost of editing `given` into `real`. People shorten names, so a letter that is missing costs least.
size_t distance(std::string_view given, std::string_view real) {
  constexpr size_t kMissing = 1;
  constexpr size_t kWrong = 3;
  std::vector<size_t> costs(real.size() + 1);
  for (size_t column = 0; column < costs.size(); ++column) costs[column] = column * kMissing;
  for (const unsigned char letter : given) {
    size_t diagonal = std::exchange(costs[0], costs[0] + kWrong);
    for (size_t column = 1; column < costs.size(); ++column) {
      const size_t replaced = diagonal + (std::toupper(letter) == real[column - 1] ? 0 : kWrong);
      diagonal =
          std::exchange(costs[column], std::min({replaced, costs[column] + kWrong, costs[column - 1] + kMissing}));
    }
  }
  return costs.back();
}

}  // namespace

std::vector<Misspelling> misspelt_settings() {
  const std::vector<SettingText> settings = describe_settings();
  std::vector<Misspelling> found;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view whole = *entry;
    const std::string_view name = whole.substr(0, std::min(whole.find('='), kLongestName));
    const auto is_it = [&](const SettingText& setting) { return setting.variable == name; };
    if (!equal_ignoring_case(name.substr(0, kPrefix.size()), kPrefix) ||
        std::any_of(settings.begin(), settings.end(), is_it))
      continue;
    const auto nearest = std::min_element(settings.begin(), settings.end(), [&](const auto& one, const auto& other) {
      return distance(name, one.variable) < distance(name, other.variable);
    });
    found.push_back({std::string(name), nearest->variable});
  }
  return found;
}

}  // namespace xfer

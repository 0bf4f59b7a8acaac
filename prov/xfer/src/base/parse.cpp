#include "base/parse.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <span>

namespace xfer {
namespace {

struct Unit {
  std::string_view name;
  uint64_t scale;
};

constexpr uint64_t kKibi = uint64_t{1} << 10;
constexpr uint64_t kMebi = uint64_t{1} << 20;
constexpr uint64_t kGibi = uint64_t{1} << 30;
constexpr uint64_t kTebi = uint64_t{1} << 40;
constexpr auto kSizeUnits = std::to_array<Unit>({{"", 1},
                                                 {"b", 1},
                                                 {"k", kKibi},
                                                 {"kb", kKibi},
                                                 {"ki", kKibi},
                                                 {"kib", kKibi},
                                                 {"m", kMebi},
                                                 {"mb", kMebi},
                                                 {"mi", kMebi},
                                                 {"mib", kMebi},
                                                 {"g", kGibi},
                                                 {"gb", kGibi},
                                                 {"gi", kGibi},
                                                 {"gib", kGibi},
                                                 {"t", kTebi},
                                                 {"tb", kTebi},
                                                 {"ti", kTebi},
                                                 {"tib", kTebi}});

constexpr uint64_t kSecond = 1'000'000'000;
constexpr auto kTimeUnits = std::to_array<Unit>({{"us", kSecond / 1'000'000},
                                                 {"ms", kSecond / 1000},
                                                 {"", kSecond},
                                                 {"s", kSecond},
                                                 {"sec", kSecond},
                                                 {"seconds", kSecond},
                                                 {"m", 60 * kSecond},
                                                 {"min", 60 * kSecond},
                                                 {"h", 3600 * kSecond}});

// The last two are UTF-8's no-break space and byte order mark.
constexpr auto kBlanks = std::to_array<std::string_view>({" ", "\t", "\r", "\n", "\xc2\xa0", "\xef\xbb\xbf"});

std::string_view without_blanks(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

// std::tolower would follow the application's locale.
char lower(char letter) { return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter; }

std::optional<uint64_t> parse_digits(std::string_view text, int base) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// A decimal number times one of `units`, rounded down, but never to 0.
std::optional<uint64_t> parse_scaled(std::string_view text, std::span<const Unit> units) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string_view name = without_blanks(text.substr(number.size()));
  const auto unit =
      std::find_if(units.begin(), units.end(), [&](const Unit& each) { return equal_ignoring_case(each.name, name); });
  if (unit == units.end()) return std::nullopt;

  std::string digits(number);
  size_t decimals = 0;
  if (const size_t point = digits.find('.'); point != std::string::npos) {
    if (unit->scale == 1) return std::nullopt;  // "32.000" may well mean 32000
    digits.erase(point, 1);
    decimals = digits.size() - point;
  }
  const std::optional<uint64_t> mantissa = parse_digits(digits, 10);
  if (!mantissa) return std::nullopt;
  __uint128_t value = __uint128_t{*mantissa} * unit->scale;
  for (; decimals > 0; --decimals) value /= 10;
  if (value > std::numeric_limits<uint64_t>::max() || (value == 0 && *mantissa != 0)) return std::nullopt;
  return static_cast<uint64_t>(value);
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text = without_blanks(text);
  const bool in_quotes = text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return in_quotes ? without_blanks(text.substr(1, text.size() - 2)) : text;
}

bool equal_ignoring_case(std::string_view left, std::string_view right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [](char one, char other) { return lower(one) == lower(other); });
}

bool matches(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const size_t length = std::min(text.find_first_of(",; \t\r\n"), text.size());
    const std::string_view item = without_blanks(text.substr(0, length));
    if (!item.empty()) items.emplace_back(item);
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return items;
}

std::optional<bool> parse_switch(std::string_view text) {
  for (const char* word : {"yes", "true", "on", "1"}) {
    if (equal_ignoring_case(text, word)) return true;
  }
  for (const char* word : {"no", "false", "off", "0"}) {
    if (equal_ignoring_case(text, word)) return false;
  }
  return std::nullopt;
}

bool means_unlimited(std::string_view text) {
  return std::ranges::any_of(std::array{"inf", "infinite", "infinity", "unlimited"},
                             [&](const char* word) { return equal_ignoring_case(text, word); });
}

std::optional<uint64_t> parse_number(std::string_view text) {
  return equal_ignoring_case(text.substr(0, 2), "0x") ? parse_digits(text.substr(2), 16) : parse_digits(text, 10);
}

std::optional<uint64_t> parse_size(std::string_view text) {
  const std::optional<uint64_t> bytes = parse_number(text);
  return bytes ? bytes : parse_scaled(text, kSizeUnits);
}

std::optional<Duration> parse_duration(std::string_view text) {
  const std::optional<uint64_t> nanoseconds = parse_scaled(text, kTimeUnits);
  if (!nanoseconds || *nanoseconds > static_cast<uint64_t>(Duration::max().count())) return std::nullopt;
  return Duration(static_cast<Duration::rep>(*nanoseconds));
}

}  // namespace xfer

// Values as people type them. Each parser gives nothing unless it understands the whole text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"

namespace xfer {

// Without the white space, byte order mark and pair of quotes that editors and job files leave around a value.
std::string_view trimmed(std::string_view text);

bool equal_ignoring_case(std::string_view left, std::string_view right);

// Whether `text` fits a pattern of the shell's, such as "mlx5_*".
bool matches(const std::string& pattern, const std::string& text);

// The items between commas, semicolons and white space.
std::vector<std::string> split_list(std::string_view text);

// yes, no, true, false, on, off, 1 or 0.
std::optional<bool> parse_switch(std::string_view text);

// "inf" or "unlimited", and their kin.
bool means_unlimited(std::string_view text);

// Decimal, even after a leading zero, or hexadecimal after "0x".
std::optional<uint64_t> parse_number(std::string_view text);

// "65536", "64k", "64 KiB" or "1.1G". Every unit is a power of 1024, and a part of a byte is dropped.
std::optional<uint64_t> parse_size(std::string_view text);

// "500ms", "2.5s" or "2min". A bare number is seconds.
std::optional<Duration> parse_duration(std::string_view text);

}  // namespace xfer

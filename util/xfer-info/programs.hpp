// Finding and asking other programs, and writing command lines for a shell.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace xfer::info {

std::optional<std::filesystem::path> find_on_path(const char* program);

// What it prints within a few seconds. Empty if it cannot be started. No shell takes part.
std::string output_of(const std::filesystem::path& program, const char* argument);

// Quoted, if it needs to be.
std::string shell_word(const std::string& text);

}  // namespace xfer::info

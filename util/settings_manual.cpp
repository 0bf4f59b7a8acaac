// Copies fi_xfer(7) from standard input to standard output, with its settings written anew from their table.
#include <iostream>
#include <utility>

#include "base/settings.hpp"

namespace {

constexpr std::string_view kFirstLine = R"(.\" From here, "make update-manual" writes the table of base/settings.cpp.)";
constexpr std::string_view kLastLine = R"(.\" End of the table.)";

// A sentence a line.
std::string roff(std::string text) {
  for (size_t stop = 0; (stop = text.find(". ", stop)) != std::string::npos;) text[++stop] = '\n';
  return text;
}

void write_settings() {
  std::string section;
  for (const xfer::SettingText& setting : xfer::describe_settings()) {
    if (std::exchange(section, setting.section) != setting.section) std::cout << ".SS " << section << '\n';
    std::cout << ".TP\n.BR " << setting.variable << " \" (" << setting.default_value << ")\"\n"
              << roff(setting.help) << '\n';
  }
}

}  // namespace

int main() {
  bool inside = false;
  bool written = false;
  for (std::string line; std::getline(std::cin, line);) {
    inside = inside && line != kLastLine;
    if (!inside) std::cout << line << '\n';
    if (line != kFirstLine) continue;
    write_settings();
    inside = written = true;
  }
  return written && !inside ? 0 : 1;
}

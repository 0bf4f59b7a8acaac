#include "report.hpp"

#include <array>
#include <clocale>
#include <cstdio>
#include <cwchar>

#include "base/log.hpp"

namespace xfer::info {
namespace {

constexpr std::array kLabels{"ok", "warning", "problem"};

// Paths, variables and peers may hold anything, and none of it may steer a terminal or break a string.
std::string escaped(std::string_view text, bool json) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(utf8);
  std::string result;
  while (!text.empty()) {
    wchar_t letter = 0;
    std::mbstate_t state{};
    const size_t size = std::mbrtowc(&letter, text.data(), text.size(), &state);
    const bool plain = size <= text.size() && letter >= ' ' && (letter < 0x7f || letter > 0x9f) && letter <= 0x10ffff;
    if (json && (text.front() == '"' || text.front() == '\\')) result += '\\';
    result +=
        plain ? text.substr(0, size) : format(json ? "\\u%04x" : "\\x%02x", static_cast<unsigned char>(text.front()));
    text.remove_prefix(plain ? size : 1);
  }
  uselocale(before);
  return result;
}

std::string json_text(std::string_view text) { return '"' + escaped(text, true) + '"'; }

std::string json_of(const std::string& section, const Finding& finding) {
  std::string json = "{\"section\": " + json_text(section) + ", \"subject\": " + json_text(finding.subject) +
                     ", \"verdict\": " + json_text(kLabels.at(static_cast<size_t>(finding.verdict))) +
                     ", \"text\": " + json_text(finding.text) + ", \"remedy\": " + json_text(finding.remedy) +
                     ", \"details\": [";
  for (const std::string& detail : finding.details) json += (json.back() == '[' ? "" : ", ") + json_text(detail);
  json += "]";
  for (const auto& [name, value] : finding.figures) json += format(", \"%s\": %.15g", name, value);
  return json + "}";
}

void print_row(const char* label, const std::string& subject, const std::string& text) {
  std::printf("  %-7s  %-20s  %s\n", label, escaped(subject, false).c_str(), escaped(text, false).c_str());
}

}  // namespace

void Report::begin_section(std::string title) {
  if (!json_) std::printf("%s\n", title.c_str());
  section_ = std::move(title);
}

void Report::add(Finding finding) {
  failed_ = failed_ || finding.verdict == Verdict::kProblem;
  if (json_) {
    findings_ += (findings_.empty() ? "\n  " : ",\n  ") + json_of(section_, finding);
    return;
  }
  print_row(kLabels.at(static_cast<size_t>(finding.verdict)), finding.subject, finding.text);
  if (!finding.remedy.empty()) finding.details.push_back("Remedy: " + finding.remedy);
  for (const std::string& detail : finding.details) print_row("", "", detail);
  std::fflush(stdout);
}

int Report::finish(const char* key, const std::string& conclusion) const {
  if (json_) {
    std::printf("{\"ok\": %s, \"%s\": %s, \"findings\": [%s\n]}\n", failed_ ? "false" : "true", key,
                json_text(conclusion).c_str(), findings_.c_str());
  } else {
    std::printf("\n%s\n", escaped(conclusion, false).c_str());
  }
  return failed_ ? 1 : 0;
}

}  // namespace xfer::info

// What a command has found out, for people or as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace xfer::info {

enum class Verdict : uint8_t {
  kOk,
  kWarning,  // xfer runs, but slower or less far than it might
  kProblem,  // the command fails
};

struct Finding {
  Verdict verdict;
  std::string subject;
  std::string text;
  std::string remedy{};
  std::vector<std::string> details{};
  std::vector<std::pair<const char*, double>> figures{};  // for JSON; the text has them too
};

class Report {
 public:
  // People see each finding as soon as it is added, and programs get them all at the end.
  explicit Report(bool json) : json_(json) {}

  void begin_section(std::string title);
  void add(Finding finding);
  [[nodiscard]] bool failed() const { return failed_; }

  // Prints the last line, which JSON has under `key`. Returns the exit status.
  [[nodiscard]] int finish(const char* key, const std::string& conclusion) const;

 private:
  bool json_;
  bool failed_ = false;
  std::string section_;
  std::string findings_;  // as JSON
};

}  // namespace xfer::info

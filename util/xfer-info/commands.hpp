// The three things that xfer-info does. Each returns the exit status.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "report.hpp"

namespace xfer::info {

int check_host(Report& report);
// One of its sections.
void check_gpus(Report& report, const Settings& settings);

// `job` follows the launcher's options.
int advise_mpi(Report& report, const std::vector<std::string>& job);

inline constexpr uint16_t kPingPort = 47593;
int serve_ping(Report& report, const std::optional<std::string>& address, uint16_t port);
int ping(Report& report, const std::string& host, uint16_t port);

// A text from the provider has its remedy at the end already.
inline Finding finding_of(Verdict verdict, std::string subject, const Error& cause) {
  constexpr std::string_view kLead = ". Remedy: ";
  const std::string text = cause.what();
  const size_t lead = text.rfind(kLead);
  return {verdict, std::move(subject), text.substr(0, lead),
          lead != std::string::npos ? text.substr(lead + kLead.size()) : cause.remedy()};
}

}  // namespace xfer::info

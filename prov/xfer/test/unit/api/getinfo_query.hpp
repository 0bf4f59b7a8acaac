// Calls fi_getinfo on the plugin that FI_PROVIDER_PATH leads to, and keeps what it logs.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "unit/environment.hpp"

#include "cmocka.hpp"

namespace xfer::test {

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

// Hints that only name the provider.
inline Info named_hints() {
  Info hints(fi_allocinfo(), fi_freeinfo);
  hints->fabric_attr->prov_name = strdup("xfer");
  return hints;
}

struct Query {
  const fi_info* hints = nullptr;
  const char* node = nullptr;
  const char* service = nullptr;
  uint64_t flags = 0;
  uint32_t version = FI_VERSION(1, 17);
  decltype(&fi_getinfo) call = fi_getinfo;
};

struct Answer {
  int code = 0;
  Info list{nullptr, fi_freeinfo};
  std::vector<const fi_info*> entries;  // those of xfer, alone or under another provider
  std::vector<std::string> log;         // xfer's lines
};

inline Answer ask(const Query& query) {
  const int log = memfd_create("log", 0);
  const int terminal = dup(STDERR_FILENO);
  dup2(log, STDERR_FILENO);
  Answer answer;
  fi_info* list = nullptr;
  answer.code = query.call(query.version, query.node, query.service, query.flags, query.hints, &list);
  dup2(terminal, STDERR_FILENO);
  close(terminal);

  std::string text(static_cast<size_t>(lseek(log, 0, SEEK_END)), '\0');
  assert_int_equal(pread(log, text.data(), text.size(), 0), text.size());
  close(log);
  for (size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    const std::string line = text.substr(start, end - start);
    if (line.find(":xfer:") != std::string::npos) answer.log.push_back(line);
  }
  answer.list.reset(list);
  for (const fi_info* entry = list; entry != nullptr; entry = entry->next) {
    if (std::strstr(entry->fabric_attr->prov_name, "xfer") != nullptr) answer.entries.push_back(entry);
  }
  return answer;
}

inline Info granted(const Query& query) {
  Answer answer = ask(query);
  if (!answer.log.empty()) fail_msg("%s", answer.log[0].c_str());
  assert_int_equal(answer.code, 0);
  assert_string_equal(answer.list->fabric_attr->prov_name, "xfer");
  return std::move(answer.list);
}

// There is no answer, and one log line that holds `parts` in this order.
inline void assert_refused(const Query& query, std::initializer_list<std::string> parts) {
  const Answer answer = ask(query);
  if (answer.code != -FI_ENODATA || answer.log.size() != 1) {
    fail_msg("%s: code %d and %zu lines", parts.begin()->c_str(), answer.code, answer.log.size());
  }
  size_t position = 0;
  for (const std::string& part : parts) {
    position = answer.log[0].find(part, position);
    if (position == std::string::npos) fail_msg("no '%s' in: %s", part.c_str(), answer.log[0].c_str());
  }
}

// libfabric reads FI_LOG_LEVEL and FI_PROVIDER's filter once, at its first call.
inline void start_libfabric(const char* log_level) {
  clear_fabric_variables();
  const Variable filter("FI_PROVIDER", "xfer");
  if (log_level != nullptr) setenv("FI_LOG_LEVEL", log_level, 1);
  ask({.flags = FI_PROV_ATTR_ONLY});
}

}  // namespace xfer::test

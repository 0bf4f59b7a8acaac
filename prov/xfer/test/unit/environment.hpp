// Control of the environment variables that xfer and libfabric read.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace xfer::test {

// Sets a variable while it lives.
class Variable {
 public:
  Variable(std::string name, const std::string& value) : name_(std::move(name)) {
    setenv(name_.c_str(), value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_.c_str()); }

 private:
  std::string name_;
};

// Removes every FI_* variable but the one that finds the plugin. It has the form of a cmocka set-up function.
inline int clear_fabric_variables(void** /*state*/ = nullptr) {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    if (name.starts_with("FI_") && name != "FI_PROVIDER_PATH") names.emplace_back(name);
  }
  for (const std::string& name : names) unsetenv(name.c_str());
  return 0;
}

}  // namespace xfer::test

#include "base/files.hpp"

#include <dirent.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

namespace xfer {

std::string read_start_of(const std::string& path) {
  std::array<char, 4096> text;
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "re"), close);
  return {text.data(), file ? std::fread(text.data(), 1, text.size(), file.get()) : 0};
}

std::vector<std::string> list_directory(const std::string& path) {
  const auto close = [](DIR* directory) { closedir(directory); };
  const std::unique_ptr<DIR, decltype(close)> directory(opendir(path.c_str()), close);
  std::vector<std::string> names;
  while (const dirent* entry = directory ? readdir(directory.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace xfer

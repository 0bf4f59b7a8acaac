#include "memory/mappings.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>

#include "base/descriptor.hpp"

namespace xfer {
namespace {

// The first fields of the argument of PROCMAP_QUERY (Linux 6.11), which older headers lack.
struct Query {
  static constexpr unsigned long kRequest = _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104);
  static constexpr uint64_t kCoveringOrNext = 0x10;
  static constexpr uint64_t kShared = 0x08;

  uint64_t size = sizeof(Query);
  uint64_t query_flags = kCoveringOrNext;
  uint64_t address = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t flags = 0;
  uint64_t page_size = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
  uint32_t device_major = 0;
  uint32_t device_minor = 0;
};

// False if the kernel does not take the question.
bool query_mappings(int maps, Range range, std::vector<MappedArea>& found) {
  while (!range.empty()) {
    Query query{.address = range.start};
    if (ioctl(maps, Query::kRequest, &query) != 0) return errno == ENOENT;
    if (query.start >= range.end) break;
    const bool has_file = query.inode != 0 || query.device_major != 0 || query.device_minor != 0;
    found.push_back({{query.start, query.end}, !has_file && (query.flags & Query::kShared) == 0});
    range.start = query.end;
  }
  return true;
}

// A line starts like "7f00-7f80 rw-p 00000000 00:00 0 ": range, rights, offset, device and inode.
MappedArea parse_line(const char* line) {
  constexpr std::string_view kPrivateWithoutFile = "p 00000000 00:00 0 ";
  constexpr size_t kRights = 4;
  char* rest = nullptr;
  MappedArea mapping;
  mapping.range.start = std::strtoul(line, &rest, 16);
  if (*rest != '-') return {};
  mapping.range.end = std::strtoul(rest + 1, &rest, 16);
  const std::string_view fields = rest;
  mapping.private_anonymous = fields.size() > kRights && fields.substr(kRights).starts_with(kPrivateWithoutFile);
  return mapping;
}

std::vector<MappedArea> read_mappings(int maps, Range range) {
  std::vector<MappedArea> found;
  std::string line;
  std::array<char, 2048> text{};
  for (ssize_t length = 0; (length = read(maps, text.data(), text.size())) > 0;) {
    for (const char letter : std::string_view(text.data(), static_cast<size_t>(length))) {
      line += letter;
      if (letter != '\n') continue;
      const MappedArea mapping = parse_line(line.c_str());
      line.clear();
      if (mapping.range.overlaps(range)) found.push_back(mapping);
      if (mapping.range.end >= range.end) return found;
    }
  }
  return found;
}

}  // namespace

std::vector<MappedArea> mappings_in(Range range) {
  const Descriptor maps(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
  std::vector<MappedArea> found;
  if (!maps || query_mappings(maps.get(), range, found)) return found;
  return read_mappings(maps.get(), range);
}

bool mappings_are_scarce() {
  constexpr size_t kUsualLimit = 65530;
  const Descriptor setting(open("/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC));
  std::array<char, 32> text{};
  const bool known = setting && read(setting.get(), text.data(), text.size() - 1) > 0;
  return mappings_in(kAllAddresses).size() > (known ? std::strtoul(text.data(), nullptr, 10) : kUsualLimit) / 2;
}

}  // namespace xfer

// Names as applications give and take them: a sockaddr_in, a sockaddr_in6, or the text of FI_ADDR_STR.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "base/name.hpp"

namespace xfer {

// For the calls that give no length.
inline constexpr size_t kLongestAddress = 512;

// Text begins with "fi_", as no sockaddr does. So any call takes either kind.
bool is_address_text(const void* address, size_t size = kLongestAddress);
// Empty unless it is one of the three.
std::optional<Name> read_address(const void* address, size_t size = kLongestAddress);
// The same, but it throws.
Name check_address(const void* address, size_t size = kLongestAddress);

// "fi_sockaddr_in://10.0.0.1:7"
std::string address_text(const Name& name);

// A name in the format that the application has asked for.
class GivenAddress {
 public:
  GivenAddress(const Name& name, uint32_t format);

  [[nodiscard]] Bytes bytes() const { return std::as_bytes(std::span(bytes_)); }
  // Copies as much as fits, and sets `*size` to the whole size. Returns 0, or -FI_ETOOSMALL.
  int copy_to(void* address, size_t* size) const;
  // For a field that fi_freeinfo is to free.
  void replace(void*& address, size_t& size) const;

 private:
  std::string bytes_;
};

}  // namespace xfer

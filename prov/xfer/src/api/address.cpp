#include "api/address.hpp"

#include "api/call.hpp"
#include "api/info/owned.hpp"
#include "api/info/resolve.hpp"

namespace xfer {

bool is_address_text(const void* address, size_t size) {
  return address != nullptr && size >= 3 && std::strncmp(static_cast<const char*>(address), "fi_", 3) == 0;
}

std::optional<Name> read_address(const void* address, size_t size) {
  if (!is_address_text(address, size)) return Name::from_sockaddr(address, size);
  const auto* start = static_cast<const char*>(address);
  const std::string text(start, strnlen(start, size));
  try {
    if (text.find("://") == std::string::npos) return std::nullopt;
    const std::vector<Name> names = resolve_names(text.c_str(), nullptr, 0);
    const auto named = std::ranges::find(names, text.starts_with("fi_sockaddr_in6") ? 6 : 4, &Name::ip_version);
    return named != names.end() ? *named : names.front();
  } catch (const Error& cause) {
    XFER_WARN(FI_LOG_AV, "%s", cause.what());
    return std::nullopt;
  }
}

Name check_address(const void* address, size_t size) {
  const std::optional<Name> name = read_address(address, size);
  require(name.has_value(), FI_EINVAL,
          "the address is not a sockaddr_in, a sockaddr_in6 or a text such as fi_sockaddr_in://10.0.0.1:7");
  return *name;
}

std::string address_text(const Name& name) {
  return (name.ip_version == 6 ? "fi_sockaddr_in6://" : "fi_sockaddr_in://") + name.text();
}

GivenAddress::GivenAddress(const Name& name, uint32_t format) {
  if (format == FI_ADDR_STR) {
    bytes_ = address_text(name) + '\0';
  } else {
    const SocketAddress address = name.to_sockaddr();
    bytes_.assign(reinterpret_cast<const char*>(&address), name.sockaddr_size());
  }
}

int GivenAddress::copy_to(void* address, size_t* size) const {
  require(size != nullptr, FI_EINVAL, "the length of an address buffer is a null pointer");
  const size_t room = address != nullptr ? *size : 0;
  *size = bytes_.size();
  if (room != 0) bytes_.copy(static_cast<char*>(address), room);
  return room >= *size ? 0 : -FI_ETOOSMALL;
}

void GivenAddress::replace(void*& address, size_t& size) const {
  std::free(std::exchange(address, copy_bytes(bytes_.data(), bytes_.size())));
  size = bytes_.size();
}

}  // namespace xfer

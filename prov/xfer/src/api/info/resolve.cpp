#include "api/info/resolve.hpp"

#include <net/if.h>
#include <netdb.h>
#include <rdma/fabric.h>

#include <memory>

#include "base/error.hpp"
#include "base/parse.hpp"

namespace xfer {
namespace {

// Takes apart "fi_sockaddr_in://10.0.0.1:7" or "fi_sockaddr_in6://[::1]:7", as fi_av_straddr writes them.
void split_address_string(std::string& host, std::string& service) {
  const std::string whole = host;
  const size_t scheme_end = whole.find("://");
  const std::string scheme = whole.substr(0, scheme_end);
  if (scheme != "fi_sockaddr" && scheme != "fi_sockaddr_in" && scheme != "fi_sockaddr_in6") {
    refuse_field("node", quoted(whole), "xfer offers fi_sockaddr://, fi_sockaddr_in:// and fi_sockaddr_in6://");
  }
  if (!service.empty()) refuse_field("service", quoted(service), "a node such as " + quoted(whole) + " takes none");
  host = whole.substr(scheme_end + 3);
  host = host.substr(0, host.find_first_of("/?"));
  if (const size_t colon = host.find_last_of(":]"); colon != std::string::npos && host[colon] == ':') {
    service = host.substr(colon + 1);
    host.resize(colon);
  }
}

}  // namespace

void refuse_field(const std::string& field, const std::string& asked, const std::string& why) {
  throw Error(FI_ENODATA, field + ": asked for " + asked + ", but " + why);
}

std::vector<Name> resolve_names(const char* node, const char* service, uint64_t flags) {
  std::string host(trimmed(text_of(node)));
  std::string port(trimmed(text_of(service)));
  const char* field = host.empty() ? "service" : "node";
  const std::string asked = quoted(host.empty() ? port : host);
  if (host.find("://") != std::string::npos) split_address_string(host, port);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (port.empty()) port.push_back('0');
  // getaddrinfo would take any number, modulo 65536.
  if (port.find_first_not_of("+-0123456789") == std::string::npos &&
      parse_number(port).value_or(UINT64_MAX) > UINT16_MAX) {
    refuse_field("service", quoted(port), "xfer offers ports from 0 to 65535");
  }

  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  if ((flags & FI_SOURCE) != 0) wanted.ai_flags |= AI_PASSIVE;
  if ((flags & FI_NUMERICHOST) != 0) wanted.ai_flags |= AI_NUMERICHOST;
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host.empty() ? nullptr : host.c_str(), port.c_str(), &wanted, &first); code != 0) {
    const std::string why = std::string("it does not resolve: ") + gai_strerror(code);
    if (code == EAI_SERVICE) refuse_field("service", quoted(port), why);
    refuse_field(field, asked, why);
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<Name> names;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (const std::optional<Name> name = Name::from_sockaddr(entry->ai_addr, entry->ai_addrlen)) names.push_back(*name);
  }
  if (names.empty()) refuse_field(field, asked, "it has no IP address");
  return names;
}

uint32_t scope_in(std::string_view node) {
  const size_t sign = node.find('%');
  if (sign == std::string_view::npos) return 0;
  const std::string zone(node.substr(sign + 1, node.find(']', sign) - sign - 1));
  return static_cast<uint32_t>(parse_number(zone).value_or(if_nametoindex(zone.c_str())));
}

}  // namespace xfer

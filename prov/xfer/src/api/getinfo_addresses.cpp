#include "api/getinfo_addresses.hpp"

#include <netdb.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "api/hints_offer.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"

namespace xfer {
namespace {

// One end of a request: the names that it may have, or none if it is left open.
struct End {
  std::vector<Name> names;
  std::string field;
  std::string asked;
};

std::string_view text_of(const char* text) { return text == nullptr ? "" : text; }

[[noreturn]] void refuse(const std::string& field, const std::string& asked, const std::string& why) {
  throw Error(FI_ENODATA, field + ": asked for " + asked + ", but " + why);
}

template <typename Describe>
std::string offer_text(const std::vector<LocalAddress>& locals, Describe describe) {
  std::vector<std::string> seen;
  std::string text = "xfer offers";
  for (const LocalAddress& local : locals) {
    const std::string item = describe(local);
    if (std::find(seen.begin(), seen.end(), item) != seen.end()) continue;
    text += (seen.empty() ? " " : ", ") + item;
    seen.push_back(item);
  }
  return text;
}

std::string ip_of(const LocalAddress& local) { return local.interface.address.ip_text(); }

std::string format_of(const LocalAddress& local) {
  return local.interface.address.ip_version == 6 ? "FI_SOCKADDR_IN6" : "FI_SOCKADDR_IN";
}

void keep_those_with(const char* field, std::string_view asked, std::string (*describe)(const LocalAddress&),
                     std::vector<LocalAddress>& locals) {
  if (asked.empty()) return;
  const auto differs = [&](const LocalAddress& local) { return describe(local) != asked; };
  if (std::all_of(locals.begin(), locals.end(), differs)) refuse(field, quoted(asked), offer_text(locals, describe));
  std::erase_if(locals, differs);
}

// Takes apart "fi_sockaddr_in://10.0.0.1:7" or "fi_sockaddr_in6://[::1]:7", as fi_av_straddr writes them.
void split_address_string(std::string& host, std::string& service) {
  const std::string whole = host;
  const size_t scheme_end = whole.find("://");
  const std::string scheme = whole.substr(0, scheme_end);
  if (scheme != "fi_sockaddr" && scheme != "fi_sockaddr_in" && scheme != "fi_sockaddr_in6") {
    refuse("node", quoted(whole), "xfer offers fi_sockaddr://, fi_sockaddr_in:// and fi_sockaddr_in6://");
  }
  if (!service.empty()) refuse("service", quoted(service), "a node such as " + quoted(whole) + " takes none");
  host = whole.substr(scheme_end + 3);
  host = host.substr(0, host.find_first_of("/?"));
  if (const size_t colon = host.find_last_of(":]"); colon != std::string::npos && host[colon] == ':') {
    service = host.substr(colon + 1);
    host.resize(colon);
  }
}

End resolve(const AddressRequest& request) {
  std::string host(trimmed(text_of(request.node)));
  std::string service(trimmed(text_of(request.service)));
  End end{{}, host.empty() ? "service" : "node", quoted(host.empty() ? service : host)};
  if (host.find("://") != std::string::npos) split_address_string(host, service);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (service.empty()) service.push_back('0');
  // getaddrinfo would take any number, modulo 65536.
  if (service.find_first_not_of("+-0123456789") == std::string::npos &&
      parse_number(service).value_or(UINT64_MAX) > UINT16_MAX) {
    refuse("service", quoted(service), "xfer offers ports from 0 to 65535");
  }

  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  if ((request.flags & FI_SOURCE) != 0) wanted.ai_flags |= AI_PASSIVE;
  if ((request.flags & FI_NUMERICHOST) != 0) wanted.ai_flags |= AI_NUMERICHOST;
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host.empty() ? nullptr : host.c_str(), service.c_str(), &wanted, &first);
      code != 0) {
    const std::string why = std::string("it does not resolve: ") + gai_strerror(code);
    if (code == EAI_SERVICE) refuse("service", quoted(service), why);
    refuse(end.field, end.asked, why);
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (const std::optional<Name> name = Name::from_sockaddr(entry->ai_addr, entry->ai_addrlen))
      end.names.push_back(*name);
  }
  if (end.names.empty()) refuse(end.field, end.asked, "it has no IP address");
  return end;
}

End hinted(const char* field, const void* address, size_t size) {
  if (address == nullptr) return {};
  const std::optional<Name> name = Name::from_sockaddr(address, size);
  if (!name) refuse(field, format("an unknown address of %zu bytes", size), "xfer offers sockaddr_in and sockaddr_in6");
  return {{*name}, field, name->text()};
}

std::optional<Name> source_on(const Interface& interface, const End& source) {
  if (source.names.empty()) return interface.address;
  for (const Name& name : source.names) {
    if (name.ip_version != interface.address.ip_version) continue;
    if (name.is_wildcard() || name.ip == interface.address.ip) return interface.address.with_port(name.port);
    // All of 127.0.0.0/8 is this host, and Debian gives the host's own name 127.0.1.1.
    if (name.is_loopback() && interface.address.is_loopback()) return name;
  }
  return std::nullopt;
}

// How well a source suits a destination, best first.
enum class Reach : uint8_t { kRouted, kSameSubnet, kLastResort, kNone };

// `chosen` says that the user has picked the source, and may know of a route that only applies to it.
Reach reach(const EntryAddresses& entry, const Name& destination, bool chosen, const Settings& settings) {
  if (destination.ip_version != entry.source.ip_version || destination.is_wildcard()) return Reach::kNone;
  if (source_for(destination) == entry.source.with_port(0)) return Reach::kRouted;
  if (entry.local.interface.subnet_contains(destination)) return Reach::kSameSubnet;
  if (settings.use_shm && is_local(destination)) return Reach::kLastResort;
  return chosen && !entry.source.is_loopback() && !destination.is_loopback() ? Reach::kLastResort : Reach::kNone;
}

std::vector<EntryAddresses> those_reaching(const End& destination, const std::vector<EntryAddresses>& entries,
                                           bool chosen, const Settings& settings) {
  std::vector<EntryAddresses> routed;
  std::vector<EntryAddresses> same_subnet;
  std::vector<EntryAddresses> last_resort;
  for (EntryAddresses entry : entries) {
    Reach best = Reach::kNone;
    for (const Name& name : destination.names) {
      if (const Reach each = reach(entry, name, chosen, settings); each < best) {
        best = each;
        entry.destination = name;
      }
    }
    if (best == Reach::kRouted) routed.push_back(entry);
    if (best == Reach::kSameSubnet) same_subnet.push_back(entry);
    if (best == Reach::kLastResort) last_resort.push_back(entry);
  }
  routed.insert(routed.end(), same_subnet.begin(), same_subnet.end());
  return routed.empty() ? last_resort : routed;
}

}  // namespace

std::vector<EntryAddresses> choose_addresses(const AddressRequest& request, std::vector<LocalAddress> locals,
                                             const Settings& settings) {
  const fi_info& hints = request.hints;
  const std::string_view domain = text_of(or_empty(hints.domain_attr).name);
  const std::string_view fabric = text_of(or_empty(hints.fabric_attr).name);
  keep_those_with("domain_attr.name", domain, domain_name, locals);
  keep_those_with("fabric_attr.name", fabric, fabric_name, locals);
  if (hints.addr_format == FI_SOCKADDR_IN) keep_those_with("addr_format", "FI_SOCKADDR_IN", format_of, locals);
  if (hints.addr_format == FI_SOCKADDR_IN6) keep_those_with("addr_format", "FI_SOCKADDR_IN6", format_of, locals);

  const bool given = !trimmed(text_of(request.node)).empty() || !trimmed(text_of(request.service)).empty();
  const bool is_source = (request.flags & FI_SOURCE) != 0;
  const End source = given && is_source ? resolve(request) : hinted("src_addr", hints.src_addr, hints.src_addrlen);
  const End destination =
      given && !is_source ? resolve(request) : hinted("dest_addr", hints.dest_addr, hints.dest_addrlen);

  std::vector<EntryAddresses> entries;
  for (const LocalAddress& local : locals) {
    if (const std::optional<Name> name = source_on(local.interface, source))
      entries.push_back({local, *name, std::nullopt});
  }
  if (entries.empty()) refuse(source.field, source.asked + " as the source", offer_text(locals, ip_of));
  if (destination.names.empty()) return entries;

  const bool chosen = !domain.empty() || !fabric.empty() || !settings.devices.empty() ||
                      (!source.names.empty() && !source.names.front().is_wildcard());
  std::vector<EntryAddresses> reaching = those_reaching(destination, entries, chosen, settings);
  if (reaching.empty()) {
    locals.clear();
    for (const EntryAddresses& entry : entries) locals.push_back(entry.local);
    refuse(destination.field, destination.asked + " as the destination",
           offer_text(locals, ip_of) + ", with no route to it");
  }
  return reaching;
}

}  // namespace xfer

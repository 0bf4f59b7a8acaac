#include "api/info/addresses.hpp"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "api/address.hpp"
#include "api/info/hints_offer.hpp"
#include "api/info/resolve.hpp"
#include "base/error.hpp"
#include "base/netlink.hpp"
#include "base/parse.hpp"

namespace xfer {
namespace {

// One end of a request: the names that it may have, or none if it is left open.
struct End {
  std::vector<Name> names;
  std::string field;
  std::string asked;
  uint32_t scope = 0;  // the interface of a link-local address, if it was given
};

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
  if (std::all_of(locals.begin(), locals.end(), differs))
    refuse_field(field, quoted(asked), offer_text(locals, describe));
  std::erase_if(locals, differs);
}

End resolve(const AddressRequest& request) {
  const std::string_view host = trimmed(text_of(request.node));
  return {resolve_names(request.node, request.service, request.flags), host.empty() ? "service" : "node",
          quoted(host.empty() ? trimmed(text_of(request.service)) : host), scope_in(host)};
}

End hinted(const char* field, const void* address, size_t size) {
  if (address == nullptr) return {};
  const std::optional<Name> name = read_address(address, size);
  if (!name)
    refuse_field(field, format("an unknown address of %zu bytes", size),
                 "xfer offers sockaddr_in and sockaddr_in6, and their texts");
  End end{{*name}, field, name->text()};
  if (!name->is_link_local()) return end;
  const auto* bytes = static_cast<const char*>(address);
  end.scope = is_address_text(address, size) ? scope_in({bytes, strnlen(bytes, size)})
                                             : load<sockaddr_in6>(bytes).sin6_scope_id;
  return end;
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

// How well a source suits a destination, best first. kDirect is on its subnet, or with a route of its own.
enum class Reach : uint8_t { kRouted, kDirect, kLastResort, kNone };

// `chosen` says that the user has picked the source, and may know better.
Reach reach(const EntryAddresses& entry, const Name& destination, bool chosen, const Settings& settings) {
  if (destination.ip_version != entry.source.ip_version || destination.is_wildcard()) return Reach::kNone;
  if (destination.is_link_local() || entry.source.is_link_local())
    return entry.local.interface.subnet_contains(destination) ? Reach::kDirect : Reach::kNone;
  if (source_for(destination) == entry.source.with_port(0)) return Reach::kRouted;
  if (entry.local.interface.subnet_contains(destination)) return Reach::kDirect;
  if (!settings.needs_rail() && is_local(destination)) return Reach::kLastResort;
  if ((!entry.local.device.empty() || settings.use_tcp) && has_route(entry.local.interface, destination))
    return Reach::kDirect;
  return chosen && !entry.source.is_loopback() && !destination.is_loopback() ? Reach::kLastResort : Reach::kNone;
}

std::vector<EntryAddresses> those_reaching(const End& destination, const std::vector<EntryAddresses>& entries,
                                           bool chosen, const Settings& settings) {
  std::vector<EntryAddresses> routed;
  std::vector<EntryAddresses> direct;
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
    if (best == Reach::kDirect) direct.push_back(entry);
    if (best == Reach::kLastResort) last_resort.push_back(entry);
  }
  routed.insert(routed.end(), direct.begin(), direct.end());
  return routed.empty() ? last_resort : routed;
}

}  // namespace

bool mentions_link_local(const AddressRequest& request) {
  const auto is_link_local = [](const void* address, size_t size) {
    return read_address(address, size).value_or(Name{}).is_link_local();
  };
  return (request.node != nullptr && strcasestr(request.node, "fe80:") != nullptr) ||
         is_link_local(request.hints.src_addr, request.hints.src_addrlen) ||
         is_link_local(request.hints.dest_addr, request.hints.dest_addrlen);
}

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
    const auto is_elsewhere = [&](const End& end) { return end.scope != 0 && end.scope != local.interface.index(); };
    if (local.interface.address.is_link_local() && (is_elsewhere(source) || is_elsewhere(destination))) continue;
    if (const std::optional<Name> name = source_on(local.interface, source))
      entries.push_back({local, *name, std::nullopt});
  }
  if (entries.empty()) refuse_field(source.field, source.asked + " as the source", offer_text(locals, ip_of));
  if (destination.names.empty()) return entries;

  const bool chosen = !domain.empty() || !fabric.empty() || !settings.devices.empty() ||
                      (!source.names.empty() && !source.names.front().is_wildcard());
  std::vector<EntryAddresses> reaching = those_reaching(destination, entries, chosen, settings);
  if (reaching.empty()) {
    locals.clear();
    for (const EntryAddresses& entry : entries) locals.push_back(entry.local);
    refuse_field(destination.field, destination.asked + " as the destination",
                 offer_text(locals, ip_of) + ", with no route to it");
  }
  if (reaching.front().source.is_link_local() &&
      reaching.front().local.interface.name != reaching.back().local.interface.name) {
    refuse_field(
        destination.field, destination.asked + " as the destination",
        "that may be on any of several links: add the interface, as in %" + reaching.front().local.interface.name);
  }
  return reaching;
}

}  // namespace xfer

#include "api/info/getinfo.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>

#include "api/address.hpp"
#include "api/info/addresses.hpp"
#include "api/info/hints.hpp"
#include "api/info/hints_offer.hpp"
#include "api/info/nic.hpp"
#include "api/info/owned.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"
#include "base/spelling.hpp"
#include "link/diagnosis.hpp"

namespace xfer {
namespace {

// libfabric's private OFI_CORE_PROV_ONLY: a utility provider is looking for something to layer itself over. Its
// entries would come before ours, so applications would run ofi_rxm without knowing.
constexpr uint64_t kAskedByUtilityProvider = uint64_t{1} << 59;

bool names_xfer(const char* providers) {
  if (providers == nullptr || *providers == '^') return false;
  const std::vector<std::string> names = split_list(providers);
  return std::any_of(names.begin(), names.end(),
                     [](const std::string& name) { return equal_ignoring_case(name, provider.name); });
}

bool user_named_xfer(const fi_info& hints) {
  char* filter = nullptr;
  return names_xfer(or_empty(hints.fabric_attr).prov_name) ||
         (fi_param_get_str(nullptr, "provider", &filter) == 0 && names_xfer(filter));
}

// Takes no lock, which a fork could leave held. Once the table is full, every message counts as new.
bool is_new(std::string_view message) {
  static std::array<std::atomic<size_t>, 256> shown{};
  const size_t hash = std::hash<std::string_view>{}(message) | 1U;
  for (std::atomic<size_t>& slot : shown) {
    size_t seen = 0;
    if (slot.compare_exchange_strong(seen, hash)) return true;
    if (seen == hash) return false;
  }
  return true;
}

// For what is wrong with the settings or the host, and not with the hints. MPI libraries call fi_getinfo several
// times, and then report only that there is no provider.
void report_bad_setup(const Error& error, bool named) {
  if (named && is_new(error.what())) {
    log_always(format("%s", error.explanation().c_str()));
  } else {
    XFER_WARN(FI_LOG_CORE, "%s", error.explanation().c_str());
  }
}

void warn_of_misspellings() {
  if (fi_log_enabled(&provider, FI_LOG_WARN, FI_LOG_CORE) == 0) return;
  for (const Misspelling& wrong : misspelt_settings()) {
    if (is_new(wrong.given))
      XFER_WARN(FI_LOG_CORE, "%s is no setting; the nearest is %s", quoted(wrong.given).c_str(), wrong.nearest.c_str());
  }
}

// Without a device xfer reaches no other host, so unless it or its TCP link was asked for, it leaves such addresses to
// other providers.
std::vector<LocalAddress> usable_addresses(const Settings& settings, bool named, bool with_link_local) {
  std::vector<LocalAddress> locals = local_addresses(settings, with_link_local);
  if (locals.empty()) {
    if (settings.needs_rail()) throw why_no_verbs(settings);
    const std::string among = settings.restricts_devices() ? " among FI_XFER_DEVICES" : "";
    throw Error(FI_ENODEV, "no interface" + among + " is up and has an IP address",
                "bring one up, or let the setting name another");
  }
  if (!named && !settings.use_tcp)
    std::erase_if(locals, [](const LocalAddress& local) { return local.device.empty(); });
  if (locals.empty()) {
    throw Error(FI_ENODATA,
                "with no usable RDMA device, xfer answers only if FI_PROVIDER or the prov_name hint names it");
  }
  return locals;
}

void set_addresses(const EntryAddresses& addresses, uint32_t asked_format, fi_info& entry) {
  const uint32_t exact_format = addresses.source.ip_version == 6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
  entry.addr_format = asked_format == FI_SOCKADDR || asked_format == FI_ADDR_STR ? asked_format : exact_format;
  GivenAddress(addresses.source, asked_format).replace(entry.src_addr, entry.src_addrlen);
  if (addresses.destination)
    GivenAddress(*addresses.destination, asked_format).replace(entry.dest_addr, entry.dest_addrlen);
  entry.fabric_attr->name = copy_text(fabric_name(addresses.local));
  entry.domain_attr->name = copy_text(domain_name(addresses.local));
}

OwnedInfo make_entries(const std::vector<EntryAddresses>& chosen, const fi_info& hints, uint32_t api_version,
                       const Settings& settings) {
  std::vector<LocalAddress> locals;
  locals.reserve(chosen.size());
  for (const EntryAddresses& addresses : chosen) locals.push_back(addresses.local);
  const std::vector<OwnedNic> nics = describe_nics(locals);

  OwnedInfo list;
  fi_info* last = nullptr;
  for (const fi_ep_type type : endpoint_types(hints)) {
    for (size_t index = 0; index < chosen.size(); ++index) {
      fi_info* entry = fi_allocinfo();  // only the running library knows the sizes of the structures
      if (entry == nullptr) throw std::bad_alloc();
      if (last == nullptr) {
        list.reset(entry);
      } else {
        last->next = entry;
      }
      last = entry;
      answer_hints(hints, type, api_version, settings, *entry);
      set_addresses(chosen[index], hints.addr_format, *entry);
      if (nics[index]) entry->nic = copy_nic(*nics[index]).release();
    }
  }
  return list;
}

int answer_getinfo(const AddressRequest& request, uint32_t api_version, fi_info** info) {
  const bool named = user_named_xfer(request.hints);
  try {
    warn_of_misspellings();
    const Settings settings = read_settings();
    check_hints(request.hints, api_version, settings);  // before any device is opened or name resolved
    const std::vector<EntryAddresses> chosen =
        choose_addresses(request, usable_addresses(settings, named, mentions_link_local(request)), settings);
    *info = make_entries(chosen, request.hints, api_version, settings).release();
    return 0;
  } catch (const Error& error) {
    if (error.code() == FI_ENODATA) {
      XFER_LOG(named ? FI_LOG_WARN : FI_LOG_INFO, FI_LOG_CORE, "%s", error.what());
    } else {
      report_bad_setup(error, named);
    }
    return -FI_ENODATA;
  }
}

}  // namespace

int getinfo(uint32_t api_version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
            fi_info** info) noexcept {
  if ((flags & kAskedByUtilityProvider) != 0) return -FI_ENODATA;
  try {
    return answer_getinfo({node, service, flags, or_empty(hints)}, api_version, info);
  } catch (const std::bad_alloc&) {
    return -FI_ENOMEM;
  } catch (...) {
    return -FI_EOTHER;
  }
}

}  // namespace xfer

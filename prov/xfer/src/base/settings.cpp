#include "base/settings.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/parse.hpp"

namespace xfer {
namespace {

// How one kind of value is read, and how messages and the help text describe it.
struct Parser {
  bool (*store)(std::string_view text, Settings& settings);
  std::string (*accepted)();
};

struct Setting {
  const char* section;
  const char* name;           // after "FI_XFER_"
  const char* default_value;  // empty for none
  const char* help;
  Parser parser;
};

std::string size_text(uint64_t size) {
  std::string unit;
  for (const char larger : {'k', 'm', 'g', 't'}) {
    if (size == 0 || size % 1024 != 0) break;
    size /= 1024;
    unit = std::string(1, larger);
  }
  return std::to_string(size) + unit;
}

template <typename Field>
void assign(Field& field, uint64_t value) {
  field = static_cast<Field>(value);
}

template <typename Field>
void assign(std::optional<Field>& field, uint64_t value) {
  field = static_cast<Field>(value);
}

template <auto Member, auto Parse, uint64_t Least, uint64_t Most>
bool store_in_range(std::string_view text, Settings& settings) {
  const std::optional<uint64_t> value = Parse(text);
  if (!value || std::clamp(*value, Least, Most) != *value) return false;
  assign(settings.*Member, *value);
  return true;
}

// A value that is passed on to the NIC.
template <auto Member, uint64_t Most>
constexpr Parser number() {
  return {store_in_range<Member, parse_number, 0, Most>,
          [] { return "a whole number from 0 to " + std::to_string(Most) + ", in decimal or with 0x"; }};
}

template <uint64_t Most>
std::optional<uint64_t> parse_limit(std::string_view text) {
  return means_unlimited(text) ? Most : parse_size(text);
}

template <auto Member, uint64_t Least, uint64_t Most>
constexpr Parser limit() {
  return {store_in_range<Member, parse_limit<Most>, Least, Most>, [] {
            return "a number from " + size_text(Least) + " to " + size_text(Most) +
                   (Most >= 1024 ? ", where k, m, g and t are powers of 1024" : "") + "; inf or unlimited for the most";
          }};
}

template <auto Member>
constexpr Parser yes_or_no() {
  return {[](std::string_view text, Settings& settings) {
            const std::optional<bool> value = parse_switch(text);
            if (value) settings.*Member = *value;
            return value.has_value();
          },
          [] { return std::string("yes, no, true, false, on, off, 1 or 0"); }};
}

template <auto Member>
constexpr Parser time() {
  return {[](std::string_view text, Settings& settings) {
            const std::optional<Duration> value = means_unlimited(text) ? Duration::zero() : parse_duration(text);
            if (!value || *value > std::chrono::hours(1000)) return false;  // so that adding it cannot overflow
            settings.*Member = *value;
            return true;
          },
          [] {
            return std::string(
                "a time of at most 1000h, such as 500ms, 10s or 2min, where a bare number is seconds; inf or unlimited "
                "for 0");
          }};
}

bool store_links(std::string_view text, Settings& settings) {
  settings.use_shm = settings.use_verbs = false;
  for (const std::string& item : split_list(text)) {
    const auto is = [&](const char* word) { return equal_ignoring_case(item, word); };
    if (!is("shm") && !is("verbs") && !is("tcp") && !is("both") && !is("all")) return false;
    settings.use_shm = settings.use_shm || is("shm") || is("both") || is("all");
    settings.use_verbs = settings.use_verbs || is("verbs") || is("both") || is("all");
    settings.use_tcp = settings.use_tcp || is("tcp") || is("all");
  }
  return settings.use_shm || settings.use_verbs || settings.use_tcp;
}

bool store_gpu(std::string_view text, Settings& settings) {
  const auto is = [&](const char* word) { return equal_ignoring_case(text, word); };
  const std::optional<bool> on = is("always") ? true : is("never") ? false : parse_switch(text);
  settings.gpu = !on ? Settings::Gpu::kIfAsked : *on ? Settings::Gpu::kAlways : Settings::Gpu::kNever;
  return on || is("auto");
}

bool store_auth_key(std::string_view text, Settings& settings) {
  settings.auth_key = text;
  return text.size() <= kMaxAuthKeySize;
}

// As for UCX and NCCL, a ^ stands for all that follows it. NCCL's = asks for a whole name, and not its beginning.
bool store_devices(std::string_view text, Settings& settings) {
  bool excludes = false;
  bool is_whole = false;
  for (std::string item : split_list(text)) {
    for (; item.starts_with('^') || item.starts_with('='); item.erase(0, 1))
      (item[0] == '^' ? excludes : is_whole) = true;
    if (item.empty()) continue;
    if (equal_ignoring_case(item, "all")) item.assign(1, '*');
    // A name that matches nothing is no error here, so "^docker" must not be without effect.
    const bool is_stem = excludes && !is_whole && item.find_first_of("0123456789.:*?[") == std::string::npos;
    (excludes ? settings.excluded_devices : settings.devices).push_back(is_stem ? item + '*' : item);
  }
  const bool has_item = settings.restricts_devices();
  if (settings.devices == std::vector<std::string>{"*"}) settings.devices.clear();
  return has_item && excludes != settings.excluded_devices.empty();
}

constexpr uint64_t kKibi = uint64_t{1} << 10;
constexpr uint64_t kMebi = uint64_t{1} << 20;
constexpr uint64_t kTebi = uint64_t{1} << 40;

constexpr const char* kGeneral = "General";
constexpr const char* kLookingInside = "Looking inside";
constexpr const char* kSharedMemory = "Shared memory";
constexpr const char* kVerbs = "Verbs";

// After a change here, "make update-manual" rewrites the settings in man/fi_xfer.7.
constexpr auto kSettings = std::to_array<Setting>({
    {kGeneral,
     "LINKS",
     "both",
     "The links that peers may be reached by. Each pair uses shared memory if it can, then verbs, and then TCP. "
     "Only with tcp does an endpoint listen on a TCP port.",
     {store_links, [] { return std::string("a list of shm, verbs and tcp; both, which is shm and verbs; or all"); }}},
    {kGeneral,
     "AUTH_KEY",
     "",
     "The auth_key of endpoints that are given none, such as an MPI's. Only peers with the same key are accepted. "
     "It is read from the environment alone, and travels unencrypted.",
     {store_auth_key, [] { return format("any text of up to %zu bytes", kMaxAuthKeySize); }}},
    {kGeneral,
     "DEVICES",
     "",
     "Where endpoints may take their addresses from, best first, and so which ports may carry traffic. "
     "With TCP, an interface without RDMA that comes first gives endpoints their address. "
     "A name may have * and ?. An item that matches nothing is an error. "
     "The items from a ^ on are left out instead, and there a name with no digit stands for all that begin with it.",
     {store_devices,
      [] {
        return std::string(
            "a list of devices, device:port pairs, interfaces, subnets or addresses, such as mlx5_0:1,10.0.0.0/24 or "
            "mlx5_*,^mlx5_2; or all");
      }}},
    {kGeneral, "PEER_DEADLINE", "10s",
     "How long a peer may be unreachable before its operations fail. 0 means for ever.",
     time<&Settings::peer_deadline>()},
    {kGeneral, "EAGER_LIMIT", "32k", "The largest message, in bytes, that is sent without waiting for its receive.",
     limit<&Settings::eager_limit, 4 * kKibi, 16 * kMebi>()},
    {kGeneral, "UNEXPECTED_BUDGET", "32m",
     "The bytes of payload that an endpoint holds for receives not yet posted. "
     "Messages of up to 64 bytes, and injects from a peer that is closing, are accepted beyond it.",
     limit<&Settings::unexpected_budget, 0, kTebi>()},
    {kGeneral, "UNEXPECTED_MESSAGES", "16m",
     "The number of messages that an endpoint holds for receives not yet posted. "
     "Beyond it, the senders that have more than 64 there wait, and what they had already sent is still held.",
     limit<&Settings::unexpected_messages, 1, kTebi>()},
    {kGeneral, "PROGRESS_THREAD", "yes",
     "Whether a thread moves accepted work while the application makes no call. "
     "With it, a burst of over 16 operations on verbs shares doorbells, and its tail may wait for that thread. "
     "Without it, xfer offers only FI_PROGRESS_MANUAL, and all of a domain's endpoints share one lock.",
     yes_or_no<&Settings::progress_thread>()},
    {kGeneral, "MR_BASIC", "no", "Whether RMA and atomics require FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY.",
     yes_or_no<&Settings::mr_basic>()},
    {kGeneral, "CONTEXTS", "1",
     "The contexts of a scalable endpoint that are offered to hints that ask for none, as those of MPI libraries. "
     "Above 1, shared contexts are offered too, and FI_NAMED_RX_CTX to hints with no capabilities.",
     limit<&Settings::contexts, 1, kMostContexts>()},
    {kGeneral,
     "GPU",
     "auto",
     "When FI_HMEM is granted, where CUDA's driver loads. With auto, to hints that ask for it. "
     "With always, also to hints with no capabilities, as MPICH needs.",
     {store_gpu, [] { return std::string("auto, always or never, where yes means always and no means never"); }}},

    {kLookingInside, "STATS", "no",
     "Whether an endpoint that closes logs its counts that are not 0, and those of its rails and its 32 busiest peers, "
     "whatever "
     "FI_LOG_LEVEL says.",
     yes_or_no<&Settings::stats>()},
    {kLookingInside, "STALL_DUMP", "0",
     "How long an endpoint sends and receives nothing before it logs what is pending, whatever FI_LOG_LEVEL says. 0 "
     "means never.",
     time<&Settings::stall_dump>()},
    {kLookingInside, "DUMP", "yes",
     "Whether a lookup that fails twice logs what is known of the peer, even with FI_LOG_LEVEL unset.",
     yes_or_no<&Settings::dump>()},

    {kSharedMemory, "SINGLE_COPY", "yes",
     "Whether large messages and writes may be copied straight between the processes, by process_vm_readv. "
     "Where the kernel refuses that they are copied twice, as are messages where that proves faster.",
     yes_or_no<&Settings::single_copy>()},
    {kSharedMemory, "ALLOW_PTRACE", "no",
     "Whether to let the user's other processes trace this one, which single copy needs under Yama.",
     yes_or_no<&Settings::allow_ptrace>()},

    {kVerbs, "TOS", "",
     "The type-of-service byte of connections, dialled or accepted. "
     "If it is unset, a DSCP value in the endpoint's or the domain's tclass sets the byte. "
     "The named FI_TC_* labels leave the system's default.",
     number<&Settings::tos, 255>()},
    {kVerbs, "MAX_INLINE", "220",
     "The bytes of inline data to ask of the NIC. "
     "The limit is the smaller of this and what is granted, and includes a header of 8 to 24 bytes.",
     limit<&Settings::max_inline, 0, kKibi>()},
    {kVerbs, "SRQ", "yes", "Whether to use a shared receive queue where the NIC has them. iWARP never uses one.",
     yes_or_no<&Settings::srq>()},
    {kVerbs, "RELAXED_ORDERING", "yes",
     "Whether a NIC may place writes to a region in any order, which is faster on some hosts. "
     "Completions, CQ data and FI_FENCE are exact either way. "
     "Turn it off for a program that watches its memory for a write's last byte.",
     yes_or_no<&Settings::relaxed_ordering>()},
    {kVerbs, "MAX_CONNECTIONS", "0",
     "The connections that an endpoint keeps open. Beyond them the longest idle are closed, and made again at their "
     "next use. 0 means half of the NIC's queue pairs divided by the host's CPUs, but from 64 to 4096. "
     "Connections on TCP count too, and once there is one, 0 means no more than half of ulimit -n.",
     limit<&Settings::max_connections, 0, kMebi>()},
    {kVerbs, "RAILS", "8",
     "The most rails that carry traffic to one peer at a time. With 1, traffic still moves to another rail after a "
     "failure.",
     limit<&Settings::rails, 1, kMostRails>()},
    {kVerbs, "ACK_TIMEOUT", "15",
     "The NIC waits 4.096 us times two to this power for an acknowledgement: 15 is 134 ms. 0 means for ever.",
     number<&Settings::ack_timeout, 31>()},
    {kVerbs, "RETRY_COUNT", "6", "How often the NIC sends an unacknowledged packet again.",
     number<&Settings::retry_count, 7>()},
    {kVerbs, "RNR_TIMER", "12", "The pause after a receiver was not ready, in InfiniBand's encoding: 12 is 0.64 ms.",
     number<&Settings::rnr_timer, 31>()},
    {kVerbs, "CACHE_COUNT", "1024",
     "The most registrations that the cache keeps for each domain and device. "
     "0 turns it off, as do libfabric's FI_MR_CACHE_MAX_COUNT=0 and FI_MR_CACHE_MONITOR=disabled.",
     limit<&Settings::cache_count, 0, 16 * kMebi>()},
    {kVerbs, "CACHE_SIZE", "16g", "The most bytes that each registration cache keeps pinned.",
     limit<&Settings::cache_size, 0, 1024 * kTebi>()},
});

std::string_view environment(const std::string& variable) {
  const char* value = std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe): libfabric reads it likewise
  return value == nullptr ? "" : value;
}

std::string variable_of(const Setting& setting) { return std::string("FI_XFER_") + setting.name; }

bool is_secret(const Setting& setting) { return setting.parser.store == store_auth_key; }

// libfabric also knows its configuration file, but only the settings that have been defined to it. It logs what it
// reads.
std::string_view given_value(const Setting& setting) {
  if (is_secret(setting)) return environment(variable_of(setting));
  char* value = nullptr;
  const bool known = fi_param_get_str(&provider, setting.name, &value) == 0 && value != nullptr;
  return known ? value : environment(variable_of(setting));
}

// libfabric's own ways to turn off the registration caches of all providers.
bool caches_are_disabled() {
  return equal_ignoring_case(trimmed(environment("FI_MR_CACHE_MONITOR")), "disabled") ||
         parse_number(trimmed(environment("FI_MR_CACHE_MAX_COUNT"))) == uint64_t{0};
}

std::string help_of(const Setting& setting) {
  return std::string(setting.help) + " Takes " + setting.parser.accepted() + ".";
}

const char* default_of(const Setting& setting) {
  return *setting.default_value == '\0' ? "unset" : setting.default_value;
}

}  // namespace

std::vector<SettingText> describe_settings() {
  std::vector<SettingText> texts;
  texts.reserve(kSettings.size());
  for (const Setting& setting : kSettings) {
    texts.push_back({variable_of(setting), setting.section, help_of(setting), default_of(setting),
                     std::string(trimmed(given_value(setting))), is_secret(setting)});
  }
  return texts;
}

void define_settings() {
  // As strings, because libfabric would read "64k" as 64 and a mistake as 0.
  for (const Setting& setting : kSettings)
    fi_param_define(&provider, setting.name, FI_PARAM_STRING, "%s (default: %s)", help_of(setting).c_str(),
                    default_of(setting));
}

Settings read_settings() {
  Settings settings;
  for (const Setting& setting : kSettings) {
    const std::string_view given = given_value(setting);
    const std::string_view text = trimmed(given).empty() ? setting.default_value : trimmed(given);
    if (!text.empty() && !setting.parser.store(text, settings)) {
      throw Error(FI_EINVAL, variable_of(setting) + (is_secret(setting) ? "" : "=" + quoted(given)) +
                                 " is not valid: it takes " + setting.parser.accepted());
    }
  }
  if (caches_are_disabled()) settings.cache_count = 0;
  settings.gpu_peer_to_peer = parse_switch(trimmed(environment("FI_HMEM_DISABLE_P2P"))) != true;
  return settings;
}

}  // namespace xfer

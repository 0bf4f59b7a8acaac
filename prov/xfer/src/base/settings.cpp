#include "base/settings.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "base/error.hpp"
#include "base/parse.hpp"

namespace xfer {
namespace {

// How one kind of value is read, and how messages and the help text describe it.
struct Parser {
  bool (*store)(std::string_view text, Settings& settings);
  std::string (*accepted)();
};

struct Setting {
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

template <auto Member, uint64_t Most, uint64_t Least = 0>
constexpr Parser number() {
  return {store_in_range<Member, parse_number, Least, Most>, [] {
            return "a whole number from " + std::to_string(Least) + " to " + std::to_string(Most) +
                   ", in decimal or with 0x";
          }};
}

template <auto Member, uint64_t Least, uint64_t Most>
constexpr Parser size() {
  return {store_in_range<Member, parse_size, Least, Most>, [] {
            return "a number from " + size_text(Least) + " to " + size_text(Most) +
                   ", where k, m, g and t are powers of 1024";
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

bool store_deadline(std::string_view text, Settings& settings) {
  const std::optional<Duration> value = parse_duration(text);
  if (!value || *value > std::chrono::hours(1000)) return false;  // so that adding it to a time cannot overflow
  settings.peer_deadline = *value;
  return true;
}

bool store_links(std::string_view text, Settings& settings) {
  settings.use_shm = settings.use_verbs = false;
  for (const std::string& link : split_list(text)) {
    const bool both = equal_ignoring_case(link, "both");
    const bool shm = both || equal_ignoring_case(link, "shm");
    const bool verbs = both || equal_ignoring_case(link, "verbs");
    if (!shm && !verbs) return false;
    settings.use_shm = settings.use_shm || shm;
    settings.use_verbs = settings.use_verbs || verbs;
  }
  return settings.use_shm || settings.use_verbs;
}

bool store_devices(std::string_view text, Settings& settings) {
  settings.devices = split_list(text);
  return !settings.devices.empty();
}

constexpr uint64_t kKibi = uint64_t{1} << 10;
constexpr uint64_t kMebi = uint64_t{1} << 20;
constexpr uint64_t kTebi = uint64_t{1} << 40;

constexpr auto kSettings = std::to_array<Setting>({
    {"LINKS",
     "both",
     "The links that peers may be reached by.",
     {store_links, [] { return std::string("shm, verbs or both"); }}},
    {"DEVICES",
     "",
     "Where endpoints may take their addresses from, best first. Unset means anywhere.",
     {store_devices,
      [] { return std::string("a list of devices, device:port pairs, interfaces, subnets or addresses"); }}},
    {"PROGRESS_THREAD", "yes", "Whether a thread moves accepted work while the application makes no call.",
     yes_or_no<&Settings::progress_thread>()},
    {"STATS", "no", "Whether an endpoint prints its operation counts when it closes.", yes_or_no<&Settings::stats>()},
    {"PEER_DEADLINE",
     "10s",
     "How long a peer may be unreachable before its operations fail. 0 means for ever.",
     {store_deadline,
      [] { return std::string("a time of at most 1000h, such as 500ms, 10s or 2min; a bare number is seconds"); }}},
    {"EAGER_LIMIT", "32k", "The largest message, in bytes, that is sent without waiting for its receive.",
     size<&Settings::eager_limit, 4 * kKibi, 16 * kMebi>()},
    {"UNEXPECTED_BUDGET", "32m", "The bytes of payload that an endpoint holds for receives not yet posted.",
     size<&Settings::unexpected_budget, 0, kTebi>()},
    {"MR_BASIC", "no", "Whether RMA and atomics require virtual addresses and the provider's keys, as verbs does.",
     yes_or_no<&Settings::mr_basic>()},
    {"DUMP", "yes", "Whether a lookup that fails twice logs what is known of the peer, even with FI_LOG_LEVEL unset.",
     yes_or_no<&Settings::dump>()},
    {"SINGLE_COPY", "yes", "Whether large messages on one host are copied straight between the processes.",
     yes_or_no<&Settings::single_copy>()},
    {"ALLOW_PTRACE", "no",
     "Whether to let the user's other processes trace this one, which single copy needs under Yama.",
     yes_or_no<&Settings::allow_ptrace>()},
    {"TOS", "", "The type-of-service byte of RDMA connections. Unset means that the endpoint's tclass decides.",
     number<&Settings::tos, 255>()},
    {"MAX_INLINE", "220", "The bytes of inline data to ask of the card, which may grant fewer.",
     size<&Settings::max_inline, 0, kKibi>()},
    {"SRQ", "yes", "Whether to use a shared receive queue where the card has them.", yes_or_no<&Settings::srq>()},
    {"RAILS", "8", "The most rails that carry traffic to one peer at a time.",
     number<&Settings::rails, kMostRails, 1>()},
    {"ACK_TIMEOUT", "15", "The card waits 4.096 us times two to this power for an acknowledgement. 0 means for ever.",
     number<&Settings::ack_timeout, 31>()},
    {"RETRY_COUNT", "6", "How often the card sends an unacknowledged packet again.",
     number<&Settings::retry_count, 7>()},
    {"RNR_TIMER", "12", "The pause after a receiver was not ready, in InfiniBand's encoding: 12 is 0.64 ms.",
     number<&Settings::rnr_timer, 31>()},
    {"CACHE_COUNT", "1024", "The most registrations that the cache keeps. 0 turns it off.",
     size<&Settings::cache_count, 0, 16 * kMebi>()},
    {"CACHE_SIZE", "16g", "The most bytes that the registration cache keeps pinned.",
     size<&Settings::cache_size, 0, 1024 * kTebi>()},
});

std::string_view environment(const std::string& variable) {
  const char* value = std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe): libfabric reads it likewise
  return value == nullptr ? "" : value;
}

std::string variable_of(const Setting& setting) { return std::string("FI_XFER_") + setting.name; }

// libfabric also knows its configuration file, but only the settings that have been defined to it.
std::string_view given_value(const Setting& setting) {
  char* value = nullptr;
  const bool known = fi_param_get_str(&provider, setting.name, &value) == 0 && value != nullptr;
  return known ? value : environment(variable_of(setting));
}

// libfabric's own ways to turn off the registration caches of all providers.
bool caches_are_disabled() {
  return equal_ignoring_case(trimmed(environment("FI_MR_CACHE_MONITOR")), "disabled") ||
         parse_number(trimmed(environment("FI_MR_CACHE_MAX_COUNT"))) == uint64_t{0};
}

}  // namespace

void define_settings() {
  for (const Setting& setting : kSettings) {
    // As strings, because libfabric would read "64k" as 64 and a mistake as 0.
    fi_param_define(&provider, setting.name, FI_PARAM_STRING, "%s Takes %s. (default: %s)", setting.help,
                    setting.parser.accepted().c_str(),
                    *setting.default_value == '\0' ? "unset" : setting.default_value);
  }
}

Settings read_settings() {
  Settings settings;
  for (const Setting& setting : kSettings) {
    const std::string_view given = given_value(setting);
    const std::string_view text = trimmed(given).empty() ? setting.default_value : trimmed(given);
    if (!text.empty() && !setting.parser.store(text, settings)) {
      throw Error(FI_EINVAL,
                  variable_of(setting) + "=" + quoted(given) + " is not valid: it takes " + setting.parser.accepted());
    }
  }
  if (caches_are_disabled()) settings.cache_count = 0;
  return settings;
}

}  // namespace xfer

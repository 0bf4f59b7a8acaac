// The FI_XFER_* settings. One table in settings.cpp gives each its name, default and help text, for fi_info -e and
// the manual alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"

namespace xfer {

inline constexpr size_t kMostRails = 16;

struct Settings {
  // How long a NIC repeats a packet that gets no answer.
  [[nodiscard]] Duration time_of_retries() const { return Duration(int64_t{4096} << ack_timeout) * (retry_count + 1); }

  // The peer deadline, for the waits that need an end even where that has none.
  [[nodiscard]] Duration patience() const {
    return peer_deadline != Duration::zero() ? peer_deadline : std::chrono::seconds(10);
  }
  // Whether an endpoint without an RDMA device would have no link.
  [[nodiscard]] bool needs_rail() const { return !use_shm && !use_tcp; }

  [[nodiscard]] bool restricts_devices() const { return !devices.empty() || !excluded_devices.empty(); }

  // FI_XFER_LINKS
  bool use_shm = true;
  bool use_verbs = true;
  bool use_tcp = false;

  std::string auth_key;              // for an endpoint that is given none
  std::vector<std::string> devices;  // devices, ports, interfaces or subnets; empty for all
  std::vector<std::string> excluded_devices;
  bool progress_thread = true;
  bool stats = false;
  Duration stall_dump{};                              // zero for never
  Duration peer_deadline = std::chrono::seconds(10);  // zero for none
  size_t eager_limit = size_t{32} << 10;
  size_t unexpected_budget = size_t{32} << 20;
  size_t unexpected_messages = size_t{16} << 20;
  bool mr_basic = false;  // only fi_getinfo needs it: a domain goes by the mr_mode of its fi_info
  size_t contexts = 1;    // the same
  bool dump = true;
  enum class Gpu : uint8_t { kIfAsked, kAlways, kNever } gpu = Gpu::kIfAsked;
  bool gpu_peer_to_peer = true;  // libfabric's FI_HMEM_DISABLE_P2P

  bool single_copy = true;
  bool allow_ptrace = false;

  std::optional<uint8_t> tos;  // overrides an endpoint's tclass
  uint32_t max_inline = 220;
  bool srq = true;
  bool relaxed_ordering = true;
  size_t max_connections = 0;  // 0 leaves it to the link
  uint8_t rails = 8;           // to one peer
  uint8_t ack_timeout = 15;    // 4.096 us times two to this power
  uint8_t retry_count = 6;
  uint8_t rnr_timer = 12;  // InfiniBand's encoding: 12 is 0.64 ms
  size_t cache_count = 1024;
  size_t cache_size = size_t{16} << 30;
};

// A row of the table, in words.
struct SettingText {
  std::string variable;
  std::string section;        // of the manual
  std::string help;           // whole sentences, the last of which says what values it takes
  std::string default_value;  // or "unset"
  std::string given;          // by the environment or libfabric's configuration file; empty for none
  bool is_secret = false;     // `given` is not to be shown
};
std::vector<SettingText> describe_settings();

// Tells libfabric the names and help texts.
void define_settings();

// Reads the environment anew. Throws an Error that names the variable if a value is not understood.
Settings read_settings();

}  // namespace xfer

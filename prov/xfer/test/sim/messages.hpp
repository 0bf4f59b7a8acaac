// Sends and receives, in each of libfabric's forms.
#pragma once

#include "base/limits.hpp"
#include "sim/memory.hpp"

namespace xfer::sim {

inline constexpr int kAnyone = -1;
inline constexpr int kPending = -1;  // as an outcome; 0 is success, and the rest are FI_E* codes
inline constexpr int kUnreported = -2;

enum class Level : uint64_t {
  kInject = FI_INJECT_COMPLETE,
  kTransmit = FI_TRANSMIT_COMPLETE,
  kDelivery = FI_DELIVERY_COMPLETE,
  kMatch = FI_MATCH_COMPLETE,
};

struct SendOptions {
  size_t length = 8;
  uint64_t tag = 0;
  Level level = Level::kTransmit;
  bool inject = false;
  bool report = true;  // false only for an inject
  bool tagged = true;
  bool has_data = true;
  bool by_alias = false;
  size_t pieces = 1;
  bool needs_context = false;  // rules out fi_inject and its kin, whose errors name no operation
};

struct ReceiveOptions {
  size_t length = 8;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  int source = kAnyone;
  bool tagged = true;
  bool multi = false;
  bool by_alias = false;
  size_t pieces = 1;
};

// What the message with this number holds.
Bytes payload_of(uint64_t number, size_t length);

// The dice choose among the calls that can do the job. Each returns what that call does.
ssize_t post_send(Dice& dice, fid_ep* endpoint, fi_addr_t to, const SendOptions& options, Memory& memory, uint64_t data,
                  void* context);
// `flags` are for peeks and claims.
ssize_t post_receive(Dice& dice, fid_ep* endpoint, fi_addr_t from, const ReceiveOptions& options, Memory& memory,
                     void* context, uint64_t flags = 0);

}  // namespace xfer::sim

// Which earlier operations to a peer a new one must wait for, by the FI_ORDER_* bits that its endpoint has asked for.
#pragma once

#include <rdma/fabric.h>

#include <array>
#include <cstdint>

namespace xfer::order {

// Sets of these are masks. An atomic that fetches is of both its kinds.
enum Kind : uint8_t { kSend = 1, kRead = 2, kWrite = 4, kAtomicRead = 8, kAtomicWrite = 16 };
inline constexpr unsigned kAtomics = kAtomicRead | kAtomicWrite;
inline constexpr unsigned kReads = kRead | kAtomicRead;
inline constexpr unsigned kWrites = kWrite | kAtomicWrite;
inline constexpr unsigned kAll = kSend | kReads | kWrites;

struct Rule {
  uint64_t bit;
  unsigned later;
  unsigned earlier;
};

// Sends keep their order among themselves in any case, and so do atomics.
inline constexpr std::array<Rule, 12> kRules{{{FI_ORDER_RAR, kReads, kReads},
                                              {FI_ORDER_RAW, kReads, kWrites},
                                              {FI_ORDER_RAS, kReads, kSend},
                                              {FI_ORDER_WAR, kWrites, kReads},
                                              {FI_ORDER_WAW, kWrites, kWrites},
                                              {FI_ORDER_WAS, kWrites, kSend},
                                              {FI_ORDER_SAR, kSend, kReads},
                                              {FI_ORDER_SAW, kSend, kWrites},
                                              {FI_ORDER_RMA_RAR, kRead, kRead},
                                              {FI_ORDER_RMA_RAW, kRead, kWrite},
                                              {FI_ORDER_RMA_WAR, kWrite, kRead},
                                              {FI_ORDER_RMA_WAW, kWrite, kWrite}}};

inline constexpr uint64_t kOnRequest = [] {
  uint64_t bits = 0;
  for (const Rule& rule : kRules) bits |= rule.bit;
  return bits;
}();

// `action` has the flags of its completion.
inline unsigned kinds_of(uint64_t action) {
  if ((action & FI_SEND) != 0) return kSend;
  if ((action & FI_ATOMIC) != 0) return (action & FI_READ) != 0 ? kAtomics : unsigned{kAtomicWrite};
  return (action & FI_READ) != 0 ? kRead : kWrite;
}

inline unsigned awaited_by(unsigned kinds, uint64_t bits) {
  unsigned awaited = 0;
  for (const Rule& rule : kRules) awaited |= (bits & rule.bit) != 0 && (kinds & rule.later) != 0 ? rule.earlier : 0;
  return (kinds & kAtomics) != 0 ? awaited & ~kAtomics : awaited;
}

}  // namespace xfer::order

// What the cases on GPU memory share. On verbs, STRICT_VERBS_GPU says whether the NIC reaches it.
#pragma once

#include <cstdlib>

#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {

// More than is fetched ahead, and no whole number of staging blocks.
inline constexpr size_t kManyChunks = 5 * kMiB + 4321;

inline constexpr int kDescribedMode = FI_MR_HMEM | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
inline constexpr Options kDescribed = {
    .caps = kOneSidedCaps, .tx_flags = FI_DELIVERY_COMPLETE, .counters = true, .mr_mode = kDescribedMode};

// Those that the headers of 1.17 lack.
inline constexpr int kCudaPermitted = 10;
inline constexpr int kSharedMemoryPermitted = 11;
inline constexpr uint64_t kByDmabuf = uint64_t{1} << 40;
struct Dmabuf {
  int fd;
  uint64_t offset;
  size_t length;
  void* base;
};

inline bool nic_reaches_gpu() { return on_verbs() && std::getenv("STRICT_VERBS_GPU") != nullptr; }

inline int set_switch(fid_ep* ep, int option, bool value) {
  return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

inline fi_mr_attr attributes_of(const iovec& piece, uint64_t access, fi_hmem_iface iface = FI_HMEM_CUDA) {
  fi_mr_attr attributes{};
  attributes.mr_iov = &piece;
  attributes.iov_count = 1;
  attributes.access = access;
  attributes.iface = iface;
  return attributes;
}

inline uint64_t word_at(const void* address) {
  uint64_t word = 0;
  copy_bytes(&word, address, sizeof word);
  return word;
}

inline void set_word(void* address, uint64_t word) { copy_bytes(address, &word, sizeof word); }

}  // namespace scenarios

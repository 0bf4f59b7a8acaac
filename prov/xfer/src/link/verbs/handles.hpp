// Owners for the objects of libibverbs and librdmacm.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstdlib>
#include <memory>

#include "base/error.hpp"

namespace xfer::verbs {

template <auto Destroy>
struct Destroyer {
  template <typename T>
  void operator()(T* object) const {
    Destroy(object);
  }
};

template <typename T, auto Destroy>
using Handle = std::unique_ptr<T, Destroyer<Destroy>>;

using ProtectionDomain = Handle<ibv_pd, ibv_dealloc_pd>;
using MemoryRegion = Handle<ibv_mr, ibv_dereg_mr>;
using CompletionChannel = Handle<ibv_comp_channel, ibv_destroy_comp_channel>;
using CompletionQueue = Handle<ibv_cq, ibv_destroy_cq>;
using SharedReceiveQueue = Handle<ibv_srq, ibv_destroy_srq>;
using EventChannel = Handle<rdma_event_channel, rdma_destroy_event_channel>;
using CmId = Handle<rdma_cm_id, rdma_destroy_id>;
using QueuePair = Handle<ibv_qp, ibv_destroy_qp>;

template <typename Visit>
void for_each_device(Visit visit) {
  int count = 0;
  const Handle<ibv_device*, ibv_free_device_list> devices(ibv_get_device_list(&count));
  for (int index = 0; devices && index < count; ++index) visit(devices.get()[index]);
}

// The vendor of the kernel's software iWARP.
inline constexpr uint32_t kSiwVendor = 0x626d74;

// The three ways in which these libraries report failure.
template <typename T>
T* check(T* made, const char* call) {
  if (made == nullptr) throw Error::from_errno(call);
  return made;
}

inline void check(int result, const char* call) {
  if (result != 0 && result != -1) errno = std::abs(result);  // siw negates its codes
  if (result != 0) throw Error::from_errno(call);
}

}  // namespace xfer::verbs

#include "api/endpoint/options.hpp"

#include "api/endpoint/control.hpp"

namespace xfer {
namespace {

// Options that the headers of 1.17 lack.
constexpr int kCudaPermitted = 10;
constexpr int kSharedMemoryPermitted = 11;
constexpr int kFirstSize = 12;  // FI_OPT_MAX_MSG_SIZE
constexpr int kFirewallAddress = 20;

bool is_size(int name) { return name >= kFirstSize && name < kFirstSize + static_cast<int>(kLargestSizes.size()); }

template <typename T>
T take_option(const void* value, size_t length) {
  require(value != nullptr && length == sizeof(T), FI_EINVAL, "fi_setopt: the value is null or has the wrong size");
  return load<T>(value);
}

bool take_switch(const void* value, size_t length) { return take_option<uint8_t>(value, length) != 0; }

}  // namespace

int get_endpoint_option(fid* handle, int level, int name, void* value, size_t* length) {
  const Endpoint& endpoint = endpoint_behind(handle);
  if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
  if (is_size(name)) {
    const size_t size = endpoint.sizes[name - kFirstSize];
    return give_option(endpoint.is_datagram() ? std::min(size, kMaxDatagramSize) : size, value, length);
  }
  if (endpoint.gpu_mrs != nullptr && name == kCudaPermitted)
    return give_option(endpoint.gpu_options().may_call_driver, value, length);
  if (endpoint.gpu_mrs != nullptr && name == FI_OPT_FI_HMEM_P2P)
    return give_option(static_cast<int>(endpoint.gpu_options().peer_to_peer), value, length);
  switch (name) {
    case FI_OPT_MIN_MULTI_RECV: return give_option(endpoint.min_multi_receive(), value, length);
    case FI_OPT_CM_DATA_SIZE:
      return endpoint.connector ? give_option(kMaxConnectionData, value, length) : -FI_ENOPROTOOPT;
    case kSharedMemoryPermitted: return give_option(endpoint.uses_shared_memory(), value, length);
    case kFirewallAddress: return give_option(false, value, length);
    default: return -FI_ENOPROTOOPT;
  }
}

int set_endpoint_option(fid* handle, int level, int name, const void* value, size_t length) {
  if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
  return guarded([&] {
    Endpoint& endpoint = endpoint_behind(handle);
    if (is_size(name)) {
      const auto size = take_option<size_t>(value, length);
      require(size <= kLargestSizes[name - kFirstSize], FI_EINVAL, "fi_setopt: the size is above what xfer supports");
      endpoint.sizes[name - kFirstSize] = size;
    } else if (name == FI_OPT_MIN_MULTI_RECV) {
      endpoint.set_min_multi_receive(take_option<size_t>(value, length));
    } else if (name == kSharedMemoryPermitted) {
      endpoint.permit_shared_memory(take_switch(value, length));
    } else if (endpoint.gpu_mrs != nullptr && name == kCudaPermitted) {
      endpoint.set_gpu_options({take_switch(value, length), endpoint.gpu_options().peer_to_peer});
    } else if (endpoint.gpu_mrs != nullptr && name == FI_OPT_FI_HMEM_P2P) {
      const auto choice = take_option<unsigned>(value, length);
      require(choice <= FI_HMEM_P2P_DISABLED, FI_EINVAL, "fi_setopt: the value is none of FI_HMEM_P2P_*");
      endpoint.set_gpu_options({endpoint.gpu_options().may_call_driver,
                                endpoint.domain->settings.gpu_peer_to_peer ? static_cast<GpuOptions::PeerToPeer>(choice)
                                                                           : GpuOptions::PeerToPeer::kDisabled});
    } else {
      return -FI_ENOPROTOOPT;
    }
    return 0;
  });
}

}  // namespace xfer

// The calls of rdma/fi_ext_xfer.h.
#include <cstdio>

#include "api/endpoint/control.hpp"

namespace xfer {
namespace {

// Runs `body` with the lock. The table is not tied to an endpoint, so it may be handed another provider's.
template <typename Body>
auto inspect(fid_ep* handle, Body body) {
  return guarded([&] {
    require(handle != nullptr && has_endpoint_behind(*handle), FI_EINVAL,
            "fi_xfer_ops: that is not an endpoint of xfer's");
    Endpoint& endpoint = endpoint_behind(&handle->fid);
    return body(endpoint, *Locked(endpoint.worker));
  });
}

// The caller's structure may be shorter or longer than ours.
template <typename Counts>
int give(const Counts& counts, Counts* result, size_t size) {
  require(result != nullptr, FI_EINVAL, "fi_xfer_ops: a null argument");
  std::memset(result, 0, size);
  std::memcpy(result, &counts, std::min(size, sizeof counts));
  return 0;
}

int read_counts(fid_ep* handle, fi_xfer_counts* result, size_t size) {
  return inspect(handle,
                 [&](Endpoint& endpoint, Worker& worker) { return give(endpoint.counts(worker), result, size); });
}

int read_peer_counts(fid_ep* handle, fi_addr_t address, fi_xfer_peer_counts* result, size_t size) {
  return inspect(handle, [&](Endpoint& endpoint, Worker& /*worker*/) {
    require(endpoint.engine.has_value(), FI_EOPBADSTATE, "fi_xfer_ops: the endpoint is not enabled");
    return give(endpoint.engine->counts_at(endpoint.index_of(address)), result, size);
  });
}

int read_rail_counts(fid_ep* handle, size_t index, fi_xfer_rail_counts* result, size_t size) {
  return inspect(handle, [&](Endpoint& endpoint, Worker& /*worker*/) {
    const auto rail = endpoint.engine ? endpoint.engine->rail_counts(index) : std::nullopt;
    return rail ? give(*rail, result, size) : -FI_ENOENT;
  });
}

ssize_t read_pending(fid_ep* handle, char* result, size_t size) {
  return inspect(handle, [&](Endpoint& endpoint, Worker& /*worker*/) {
    require(result != nullptr || size == 0, FI_EINVAL, "fi_xfer_ops: a null argument");
    std::string text;
    if (endpoint.engine) {
      for (const std::string& line : endpoint.engine->describe_pending()) text += line + "\n";
    }
    return std::snprintf(result, size, "%s", text.c_str());
  });
}

fi_xfer_ops extension_ops = {sizeof(fi_xfer_ops), read_counts, read_peer_counts, read_rail_counts, read_pending};

}  // namespace

int open_extension(fid* /*endpoint*/, const char* name, uint64_t flags, void** result, void* /*context*/) {
  if (name == nullptr || result == nullptr) return -FI_EINVAL;
  if (std::strcmp(name, FI_XFER_OPS) != 0) return -FI_ENOSYS;
  if (flags != 0) return -FI_EBADFLAGS;
  *result = &extension_ops;
  return 0;
}

}  // namespace xfer

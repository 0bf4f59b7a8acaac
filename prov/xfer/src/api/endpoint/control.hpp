// The calls on an endpoint that move no data.
#pragma once

#include "api/endpoint/endpoint.hpp"

namespace xfer {

// A handle that stands for an endpoint, or for one direction of it: an alias, or a context of a scalable endpoint.
struct Front : fid_ep, Used {
  using Fid = fid_ep;

  explicit Front(Endpoint& of) : fid_ep{}, endpoint(of) {}

  Use<Endpoint> endpoint;
};

// For the handle of an Endpoint or a Front.
inline Endpoint& endpoint_behind(fid* handle) {
  return handle->ops->close == close_object<Endpoint> ? object_of<Endpoint>(handle)
                                                      : *object_of<Front>(handle).endpoint;
}
// Whether it is one of those two. It may be another provider's.
bool has_endpoint_behind(const fid_ep& handle);

void install_control_ops(Endpoint& endpoint, size_t kind, void* context);
void install_control_ops(Front& front, const fid& base);

// FI_GETOPSFLAG, given the two directions' flags.
void give_default_flags(void* argument, uint64_t transmit, uint64_t receive);
// The argument of that and of FI_SETOPSFLAG.
uint64_t& flags_in(void* argument);

}  // namespace xfer

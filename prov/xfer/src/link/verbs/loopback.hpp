// Copies between a GPU and staging memory by a queue pair that is connected to itself.
#pragma once

#include <infiniband/verbs.h>

#include "memory/mr.hpp"

namespace xfer::verbs {

// `domain` is the NIC's. Throws an Error.
std::unique_ptr<Stream> open_loopback(Nic& nic, ibv_pd* domain, const ibv_device_attr& limits);

}  // namespace xfer::verbs

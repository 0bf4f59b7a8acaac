#pragma once

#include "api/call.hpp"

namespace xfer {

struct Fabric : fid_fabric, Used {
  using Fid = fid_fabric;
};

int open_fabric(fi_fabric_attr* attributes, fid_fabric** result, void* context);

}  // namespace xfer

// The `nic` attributes of an fi_info, by which MPI libraries pick the NIC that is nearest to a process.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string>
#include <vector>

#include "link/addresses.hpp"

namespace xfer {

struct CloseNic {
  void operator()(fid_nic* nic) const;
};
using OwnedNic = std::unique_ptr<fid_nic, CloseNic>;

// One for each of the addresses of an answer, in its order; null where there is no RDMA device. What `sysfs` does not
// tell is left null or 0.
std::vector<OwnedNic> describe_nics(const std::vector<LocalAddress>& locals, const std::string& sysfs = "/sys");

OwnedNic copy_nic(const fid_nic& nic);

}  // namespace xfer

// What fi_mr_reg does for GPU memory.
#pragma once

#include "api/domain/domain.hpp"

namespace xfer {

// The Mr of a region, until this is destroyed.
class GpuRegion {
 public:
  // Null for host memory. Gives each piece the Mr. `dmabuf` is the application's, if it has one. Without `is_allocated`
  // the memory may be freed and allocated again, so it is only staged, and its desc holds nothing.
  static std::unique_ptr<GpuRegion> open(Domain& domain, Buffer& buffer, bool is_allocated, GpuMr::Dmabuf dmabuf);

  GpuRegion(Domain& domain, GpuMr& opened) : mr(opened), domain_(domain) {}
  GpuRegion(const GpuRegion&) = delete;
  GpuRegion& operator=(const GpuRegion&) = delete;
  ~GpuRegion();

  // Once no new copy can begin. It holds no lock while it waits.
  void await_copies();

  GpuMr& mr;

 private:
  Domain& domain_;
};

}  // namespace xfer

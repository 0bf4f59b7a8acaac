#include "api/domain/fabric.hpp"

#include "api/completion/cntr.hpp"
#include "api/completion/cq.hpp"
#include "api/completion/eq.hpp"
#include "api/domain/domain.hpp"
#include "api/endpoint/passive_endpoint.hpp"

namespace xfer {
namespace {

bool try_wait_on(fid* handle) {
  require(handle != nullptr, FI_EINVAL, "fi_trywait: a null object");
  switch (handle->fclass) {
    case FI_CLASS_CQ: return object_of<Cq>(handle).try_wait();
    case FI_CLASS_CNTR: return object_of<Cntr>(handle).try_wait();
    case FI_CLASS_EQ: return object_of<EventQueue>(handle).try_wait();
    default: refuse(FI_EINVAL, "fi_trywait: only queues and counters can be waited on");
  }
}

int try_wait(fid_fabric* /*fabric*/, fid** handles, int count) {
  return guarded([&] {
    require(count >= 0 && (count == 0 || handles != nullptr), FI_EINVAL, "fi_trywait: no objects");
    return std::all_of(handles, handles + count, try_wait_on) ? 0 : -FI_EAGAIN;
  });
}

fi_ops base_ops = object_ops<Fabric>();
fi_ops_fabric fabric_ops = {
    sizeof(fi_ops_fabric), open_domain, open_passive_endpoint, open_event_queue, kUnsupported, try_wait, nullptr};

}  // namespace

int open_fabric(fi_fabric_attr* attributes, fid_fabric** result, void* context) {
  return guarded([&] {
    require(attributes != nullptr && result != nullptr, FI_EINVAL, "fi_fabric: a null argument");
    *result = new Fabric{{{FI_CLASS_FABRIC, context, &base_ops}, &fabric_ops, attributes->api_version}, {}};
    return 0;
  });
}

}  // namespace xfer

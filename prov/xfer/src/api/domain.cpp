#include "api/domain.hpp"

#include "api/address_vector.hpp"
#include "api/atomics.hpp"
#include "api/counter.hpp"
#include "api/endpoint.hpp"
#include "api/hints.hpp"
#include "api/memory_region.hpp"
#include "api/queue.hpp"

namespace xfer {
namespace {

// An event queue would only report asynchronous registrations and inserts, which xfer does not make.
int bind_domain(fid* /*domain*/, fid* other, uint64_t flags) {
  if (other == nullptr || other->fclass != FI_CLASS_EQ) return -FI_EINVAL;
  return flags == 0 ? 0 : -FI_EBADFLAGS;
}

fi_ops base_ops = object_ops<Domain>(bind_domain);
fi_ops_domain domain_ops = {sizeof(fi_ops_domain), open_address_vector, open_queue,   open_endpoint,
                            kUnsupported,          open_counter,        kUnsupported, kUnsupported,
                            kUnsupported,          query_atomic,        kUnsupported, nullptr};

}  // namespace

Domain::Domain(Fabric& parent, const fi_info& info)
    : fid_domain{}, fabric(parent), source(Name::from_sockaddr(info.src_addr, info.src_addrlen)) {
  check_info(info, parent.api_version, settings);
  if (const fi_domain_attr* attributes = info.domain_attr) {
    identity_.auth_key.assign(attributes->auth_key, attributes->auth_key + attributes->auth_key_size);
    identity_.traffic_class = attributes->tclass;
    mr_mode = attributes->mr_mode;
  }
}

Identity Domain::identity_of(const fi_info& endpoint) const {
  Identity identity = identity_;
  if (endpoint.tx_attr != nullptr && endpoint.tx_attr->tclass != FI_TC_UNSPEC)
    identity.traffic_class = endpoint.tx_attr->tclass;
  if (const fi_ep_attr* attributes = endpoint.ep_attr; attributes != nullptr && attributes->auth_key_size != 0) {
    identity.auth_key.assign(attributes->auth_key, attributes->auth_key + attributes->auth_key_size);
  }
  return identity;
}

void Domain::start_service() {
  const std::lock_guard lock(service_mutex_);
  if (settings.progress_thread && !serviced_) serviced_.emplace(progress);
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** result, void* context) {
  return guarded([&] {
    require(info != nullptr && result != nullptr, FI_EINVAL, "fi_domain: a null argument");
    auto* domain = new Domain(static_cast<Fabric&>(*fabric), *info);
    *(*result = domain) = {{FI_CLASS_DOMAIN, context, &base_ops}, &domain_ops, &registration_ops};
    return 0;
  });
}

void check_wait_object(fi_wait_obj wait_object) {
  const bool known = wait_object == FI_WAIT_NONE || wait_object == FI_WAIT_UNSPEC || wait_object == FI_WAIT_FD ||
                     wait_object == FI_WAIT_YIELD;
  require(known, FI_ENOSYS, "the wait object must be FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD or FI_WAIT_YIELD");
}

Waitable::Waitable(Domain& parent, fi_wait_obj wait_object)
    : domain(parent), progress(parent.progress), wait_object_(wait_object) {
  check_wait_object(wait_object);
}

void Waitable::require_wait_object() const {
  require(wait_object_ != FI_WAIT_NONE, FI_EINVAL, "this object was opened with FI_WAIT_NONE, and cannot be waited on");
}

WaitDescriptor& Waitable::descriptor() {
  require_wait_object();
  if (!descriptor_) descriptor_.emplace(progress);
  return *descriptor_;
}

int Waitable::control(int command, void* argument) {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  require(argument != nullptr, FI_EINVAL, "fi_control: a null argument");
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = wait_object_ == FI_WAIT_UNSPEC ? FI_WAIT_FD : wait_object_;
    return 0;
  }
  if (wait_object_ == FI_WAIT_NONE) return -FI_ENODATA;
  const BiasedLock::Guard guard(progress.lock);
  *static_cast<int*>(argument) = descriptor().fd();
  return 0;
}

void Waitable::before_close() {
  const BiasedLock::Guard guard(progress.lock);
  descriptor_.reset();
}

}  // namespace xfer

#include "api/endpoint/passive_endpoint.hpp"

#include <rdma/fi_cm.h>

#include "api/address.hpp"
#include "api/endpoint/options.hpp"

namespace xfer {
namespace {

OwnedInfo copy_of(const fi_info& info) {
  OwnedInfo copy(fi_dupinfo(&info));
  if (!copy) throw std::bad_alloc();
  return copy;
}

int close_request(fid* handle) {
  return guarded([&] {
    static_cast<PassiveEndpoint::Request*>(handle)->listener->reject(handle, {});
    return 0;
  });
}

fi_ops request_ops = {sizeof(fi_ops), close_request, kUnsupported, kUnsupported, kUnsupported, nullptr, nullptr};

}  // namespace

PassiveEndpoint::PassiveEndpoint(Fabric& fabric, const fi_info& info)
    : fid_pep{},
      info_(copy_of(info)),
      domain_(fabric, info),
      links_(std::make_unique<LinkSet>(domain_.source, domain_.settings)),
      name_(links_->name()) {
  require(info.ep_attr == nullptr || (info.ep_attr->type != FI_EP_RDM && info.ep_attr->type != FI_EP_DGRAM), FI_EINVAL,
          "fi_passive_ep: only FI_EP_MSG has listeners");
  // The core fills these in for what fi_getinfo returns, but never sees a connection request.
  if (fi_fabric_attr* attributes = info_->fabric_attr) {
    if (attributes->prov_name == nullptr) attributes->prov_name = strdup(provider.name);
    attributes->prov_version = provider.version;
    attributes->api_version = fabric.api_version;
  }
}

void PassiveEndpoint::require_idle(const char* otherwise) const {
  require(!engine_ && links_, FI_EOPBADSTATE, otherwise);
}

void PassiveEndpoint::bind(struct fid& other) {
  require(other.fclass == FI_CLASS_EQ && !events_, FI_EINVAL,
          "fi_pep_bind: a listener takes one event queue, and nothing else");
  events_.emplace(object_of<EventQueue>(&other), fid, worker_);
}

void PassiveEndpoint::listen() {
  require_idle("fi_listen: it listens already, or has given its address away");
  require(events_.has_value(), FI_ENOEQ, "fi_listen: the listener has no event queue");
  EndpointConfig config = domain_.config_of(*info_);
  config.remote_access = 0;
  config.is_connected = true;
  domain_.start(worker_, engine_, std::move(config), addresses_, links_.get(), [&] { attach(*engine_); });
}

void PassiveEndpoint::set_name(const Name& name) {
  require_idle("fi_setname: it listens already, or has given its address away");
  if (name != name_) links_ = std::make_unique<LinkSet>(name, domain_.settings);
  name_ = links_->name();
}

std::unique_ptr<LinkSet> PassiveEndpoint::give_up_address() {
  require_idle("fi_endpoint: the passive endpoint listens, or has given its address away already");
  return std::move(links_);
}

void PassiveEndpoint::on_request(const Introduction& introduction, uint64_t session, Bytes data) {
  OwnedInfo info = copy_of(*info_);
  GivenAddress(name_, info->addr_format).replace(info->src_addr, info->src_addrlen);
  GivenAddress(introduction.caller, info->addr_format).replace(info->dest_addr, info->dest_addrlen);
  requests_.push_back({{FI_CLASS_CONNREQ, nullptr, &request_ops}, this, introduction, session});
  info->handle = &requests_.back();
  events_->report_request(data, std::move(info));
}

void PassiveEndpoint::answer(const struct fid* handle, Control::Kind kind, const Name& taker, Bytes data) {
  const Locked locked(worker_);
  const auto request =
      std::find_if(requests_.begin(), requests_.end(), [&](const Request& each) { return &each == handle; });
  require(request != requests_.end(), FI_EINVAL, "the handle is no pending request of this listener");
  Listener::answer(request->introduction.caller, request->session, {request->introduction.token, kind, taker}, data);
  requests_.erase(request);
}

void PassiveEndpoint::reject(const struct fid* handle, Bytes data) { answer(handle, Control::kReject, {}, data); }

void PassiveEndpoint::hand_over(const Request& request, const Name& taker) {
  answer(&request, Control::kTaken, taker, {});
}

void PassiveEndpoint::before_close() {
  if (engine_) domain_.workers.stop(worker_, engine_, [](Worker& /*worker*/) {});
}

namespace {

int bind(fid* handle, fid* other, uint64_t flags) {
  if (other == nullptr) return -FI_EINVAL;
  if (flags != 0) return -FI_EBADFLAGS;
  return with_object<PassiveEndpoint>(handle, [&](PassiveEndpoint& listener) { listener.bind(*other); });
}

// Requests are queued without limit.
int control(fid* /*handle*/, int command, void* argument) {
  return command != FI_BACKLOG ? -FI_ENOSYS : argument == nullptr ? -FI_EINVAL : 0;
}

int get_option(fid* /*handle*/, int level, int name, void* value, size_t* length) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE) return -FI_ENOPROTOOPT;
  return give_option(kMaxConnectionData, value, length);
}

int set_name(fid* handle, void* address, size_t length) {
  return with_object<PassiveEndpoint>(
      handle, [&](PassiveEndpoint& listener) { listener.set_name(check_address(address, length)); });
}

int get_name(fid* handle, void* address, size_t* length) {
  return guarded([&] { return object_of<PassiveEndpoint>(handle).name().copy_to(address, length); });
}

int listen(fid_pep* handle) {
  return with_object<PassiveEndpoint>(&handle->fid, [](PassiveEndpoint& listener) { listener.listen(); });
}

int reject(fid_pep* handle, fid* request, const void* data, size_t length) {
  return with_object<PassiveEndpoint>(
      &handle->fid, [&](PassiveEndpoint& listener) { listener.reject(request, check_connection_data(data, length)); });
}

constexpr auto kNo = kUnsupported;
fi_ops base_ops = object_ops<PassiveEndpoint>(bind, control);
fi_ops_ep option_ops = {sizeof(fi_ops_ep), kNo, get_option, Returns<FI_ENOPROTOOPT>(), kNo, kNo, kNo, kNo};
fi_ops_cm connection_ops = {sizeof(fi_ops_cm), set_name, get_name, kNo, kNo, listen, kNo, reject, kNo, kNo};

}  // namespace

Bytes check_connection_data(const void* data, size_t length) {
  require(length <= kMaxConnectionData && (data != nullptr || length == 0), FI_EINVAL,
          "connection data is null, or longer than FI_OPT_CM_DATA_SIZE");
  return {static_cast<const std::byte*>(data), length};
}

int open_passive_endpoint(fid_fabric* fabric, fi_info* info, fid_pep** result, void* context) {
  return guarded([&] {
    require(info != nullptr && result != nullptr, FI_EINVAL, "fi_passive_ep: a null argument");
    auto* listener = new PassiveEndpoint(static_cast<Fabric&>(*fabric), *info);
    *(*result = listener) = {{FI_CLASS_PEP, context, &base_ops}, &option_ops, &connection_ops};
    return 0;
  });
}

}  // namespace xfer

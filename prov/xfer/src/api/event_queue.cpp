#include "api/event_queue.hpp"

#include "api/domain.hpp"

namespace xfer {

EventQueue::EventQueue(Fabric& parent, const fi_eq_attr& attributes)
    : fid_eq{}, fabric_(parent), writable_((attributes.flags & FI_WRITE) != 0) {
  require((attributes.flags & ~(FI_WRITE | FI_AFFINITY)) == 0, FI_EBADFLAGS, "fi_eq_open: unsupported flags");
  check_wait_object(attributes.wait_obj);
  if (attributes.wait_obj != FI_WAIT_NONE) bell_.emplace();
}

const Doorbell& EventQueue::bell() const {
  require(bell_.has_value(), FI_EINVAL, "this event queue was opened with FI_WAIT_NONE, and cannot be waited on");
  return *bell_;
}

ssize_t EventQueue::write(uint32_t event, const void* data, size_t length) {
  require(writable_, FI_EINVAL, "fi_eq_write: the queue was opened without FI_WRITE");
  require(data != nullptr || length == 0, FI_EINVAL, "fi_eq_write: a null buffer");
  const auto* bytes = static_cast<const std::byte*>(data);
  const std::lock_guard lock(mutex_);
  events_.push_back({event, {bytes, bytes + length}});
  if (bell_) bell_->ring();
  return static_cast<ssize_t>(length);
}

ssize_t EventQueue::read(uint32_t* event, void* data, size_t length, uint64_t flags) {
  const std::lock_guard lock(mutex_);
  if (events_.empty()) return -FI_EAGAIN;
  const Event& oldest = events_.front();
  const size_t size = oldest.data.size();
  if (length < size) return -FI_ETOOSMALL;
  require(event != nullptr && (data != nullptr || size == 0), FI_EINVAL, "fi_eq_read: a null argument");
  *event = oldest.type;
  std::copy(oldest.data.begin(), oldest.data.end(), static_cast<std::byte*>(data));
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  if (events_.empty() && bell_) bell_->clear();
  return static_cast<ssize_t>(size);
}

ssize_t EventQueue::wait_and_read(uint32_t* event, void* data, size_t length, int timeout, uint64_t flags) {
  std::array<pollfd, 1> readable{{{bell().fd(), POLLIN, 0}}};
  for (const Time end = now() + std::chrono::milliseconds(timeout);;
       sleep_on(readable, timeout < 0 ? kForever : end - now())) {
    const ssize_t result = read(event, data, length, flags);
    if (result != -FI_EAGAIN || (timeout >= 0 && now() >= end)) return result;
  }
}

bool EventQueue::try_wait() {
  const std::lock_guard lock(mutex_);
  return bell().fd() >= 0 && events_.empty();
}

int EventQueue::control(int command, void* argument) {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  require(argument != nullptr, FI_EINVAL, "fi_control: a null argument");
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = bell_ ? FI_WAIT_FD : FI_WAIT_NONE;
  } else if (bell_) {
    *static_cast<int*>(argument) = bell_->fd();
  } else {
    return -FI_ENODATA;
  }
  return 0;
}

namespace {

EventQueue& queue_of(fid_eq* handle) { return static_cast<EventQueue&>(*handle); }

fi_ops base_ops = object_ops<EventQueue>(kUnsupported, [](fid* handle, int command, void* argument) {
  return guarded([&] { return object_of<EventQueue>(handle).control(command, argument); });
});

fi_ops_eq queue_ops = {
    sizeof(fi_ops_eq),
    [](fid_eq* handle, uint32_t* event, void* data, size_t length, uint64_t flags) {
      return guarded([&] { return queue_of(handle).read(event, data, length, flags); });
    },
    Returns<FI_EAGAIN>(),
    [](fid_eq* handle, uint32_t event, const void* data, size_t length, uint64_t /*flags*/) {
      return guarded([&] { return queue_of(handle).write(event, data, length); });
    },
    [](fid_eq* handle, uint32_t* event, void* data, size_t length, int timeout, uint64_t flags) {
      return guarded([&] { return queue_of(handle).wait_and_read(event, data, length, timeout, flags); });
    },
    [](fid_eq* /*handle*/, int code, const void* error_data, char* buffer, size_t length) {
      return describe_error(code, error_data, buffer, length);
    }};

}  // namespace

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** result, void* context) {
  return guarded([&] {
    require(attributes != nullptr && result != nullptr, FI_EINVAL, "fi_eq_open: a null argument");
    auto* queue = new EventQueue(static_cast<Fabric&>(*fabric), *attributes);
    *(*result = queue) = {{FI_CLASS_EQ, context, &base_ops}, &queue_ops};
    return 0;
  });
}

}  // namespace xfer

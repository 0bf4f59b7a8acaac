#include "api/completion/eq.hpp"

#include <algorithm>

namespace xfer {
namespace {

// As prov_errno: the error data is the application's, and not text.
constexpr int kRejected = 0;

// An fi_eq_cm_entry without its data.
struct ConnectionHeader {
  fid* endpoint;
  fi_info* info;
};
static_assert(sizeof(ConnectionHeader) == sizeof(fi_eq_cm_entry));

std::vector<std::byte> copy_of(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

}  // namespace

EventQueue::Source::~Source() {
  const Locked locked(worker);
  watch.reset();
  descriptor.reset();
}

// Leaves one source for each worker that a binding has now.
void EventQueue::find_sources() {
  std::map<const Worker*, const WorkerRef*> workers;
  for (const Binding* binding : bindings_) workers.emplace(&*Locked(binding->worker_), &binding->worker_);
  std::erase_if(sources_, [&](const auto& source) { return !workers.contains(source.first); });
  for (const auto& [worker, ref] : workers) {
    Source& source = sources_.try_emplace(worker, *ref).first->second;
    if (waiting_ && !source.watch) source.watch.emplace(waiting_->all, source.descriptor.emplace().fd(), nullptr);
  }
}

// With each worker's lock in turn.
void EventQueue::visit_sources(const std::function<void(Worker&, Source&)>& visit) {
  const std::lock_guard lock(sources_mutex_);
  bool has_merged = false;
  for (auto& [was, source] : sources_) {
    const Locked worker(source.worker);
    has_merged = has_merged || &*worker != was;
    visit(*worker, source);
  }
  if (has_merged) find_sources();
}

EventQueue::Binding::Binding(EventQueue& queue, struct fid& endpoint, const WorkerRef& worker)
    : queue_(queue), endpoint_(endpoint), worker_(worker) {
  const std::lock_guard lock(queue.sources_mutex_);
  queue.bindings_.push_back(this);
  try {
    queue.find_sources();
  } catch (...) {
    queue.bindings_.pop_back();
    queue.find_sources();
    throw;
  }
}

EventQueue::Binding::~Binding() {
  const std::lock_guard sources_lock(queue_->sources_mutex_);
  std::erase(queue_->bindings_, this);
  guarded([&] {
    queue_->find_sources();
    return 0;
  });
  const std::lock_guard events_lock(queue_->events_mutex_);
  std::erase_if(queue_->events_, [&](const Event& event) { return event.endpoint == &endpoint_; });
  if (queue_->events_.empty() && queue_->waiting_) queue_->waiting_->bell.clear();
}

void EventQueue::Binding::report(uint32_t type, Bytes data) {
  queue_->push({.type = type, .endpoint = &endpoint_, .data = copy_of(data)});
}

void EventQueue::Binding::report_request(Bytes data, OwnedInfo info) {
  queue_->push({.type = FI_CONNREQ, .endpoint = &endpoint_, .data = copy_of(data), .info = std::move(info)});
}

void EventQueue::Binding::report_failure(const Error& cause) {
  queue_->push({.endpoint = &endpoint_,
                .data = copy_of(bytes_of_text(cause.explanation().c_str())),
                .error = cause.code(),
                .data_is_text = true});
}

void EventQueue::Binding::report_rejection(Bytes data) {
  queue_->push({.endpoint = &endpoint_, .data = copy_of(data), .error = FI_ECONNREFUSED});
}

EventQueue::EventQueue(Fabric& parent, const fi_eq_attr& attributes)
    : fid_eq{}, fabric_(parent), writable_((attributes.flags & FI_WRITE) != 0) {
  require((attributes.flags & ~(FI_WRITE | FI_AFFINITY)) == 0, FI_EBADFLAGS, "fi_eq_open: unsupported flags");
  if (check_wait_object(attributes.wait_obj) != FI_WAIT_NONE) waiting_.emplace();
}

int EventQueue::descriptor() {
  require(waiting_.has_value(), FI_EINVAL, "this event queue was opened with FI_WAIT_NONE, and cannot be waited on");
  return waiting_->all.fd();
}

void EventQueue::push(Event event) {
  const std::lock_guard lock(events_mutex_);
  events_.push_back(std::move(event));
  if (waiting_) waiting_->bell.ring();
}

void EventQueue::pop() {
  events_.pop_front();
  if (events_.empty() && waiting_) waiting_->bell.clear();
}

ssize_t EventQueue::write(uint32_t event, const void* data, size_t length) {
  require(writable_, FI_EINVAL, "fi_eq_write: the queue was opened without FI_WRITE");
  require(data != nullptr || length == 0, FI_EINVAL, "fi_eq_write: a null buffer");
  push({.type = event, .data = copy_of({static_cast<const std::byte*>(data), length})});
  return static_cast<ssize_t>(length);
}

ssize_t EventQueue::read(uint32_t* event, void* data, size_t length, uint64_t flags) {
  visit_sources([](Worker& worker, Source& /*source*/) { worker.poll_thoroughly(); });
  const std::lock_guard lock(events_mutex_);
  if (events_.empty()) return -FI_EAGAIN;
  Event& oldest = events_.front();
  if (oldest.error != 0) return -FI_EAVAIL;
  // Connection data is cut to fit, but what the application wrote is not.
  const size_t header = oldest.endpoint != nullptr ? sizeof(fi_eq_cm_entry) : 0;
  if (length < (header != 0 ? header : oldest.data.size())) return -FI_ETOOSMALL;
  const size_t size = std::min(length, header + oldest.data.size());
  require(event != nullptr && (data != nullptr || size == 0), FI_EINVAL, "fi_eq_read: a null argument");
  const bool peeks = (flags & FI_PEEK) != 0;
  auto* next = static_cast<std::byte*>(data);
  if (header != 0)
    next = store(next, ConnectionHeader{oldest.endpoint, peeks ? oldest.info.get() : oldest.info.release()});
  std::copy_n(oldest.data.begin(), size - header, next);
  *event = oldest.type;
  if (!peeks) pop();
  return static_cast<ssize_t>(size);
}

ssize_t EventQueue::read_failure(fi_eq_err_entry* entry, uint64_t flags) {
  require(entry != nullptr, FI_EINVAL, "fi_eq_readerr: a null entry");
  const std::lock_guard lock(events_mutex_);
  if (events_.empty() || events_.front().error == 0) return -FI_EAGAIN;
  const Event& oldest = events_.front();
  entry->fid = oldest.endpoint;
  entry->context = oldest.endpoint->context;
  entry->data = 0;
  entry->err = oldest.error;
  entry->prov_errno = oldest.data_is_text ? oldest.error : kRejected;
  give_error_data(*entry, oldest.data, oldest.data_is_text, error_data_, true);
  if ((flags & FI_PEEK) == 0) pop();
  return sizeof *entry;
}

ssize_t EventQueue::wait_and_read(uint32_t* event, void* data, size_t length, int timeout, uint64_t flags) {
  std::array<pollfd, 1> readable{{{descriptor(), POLLIN, 0}}};
  bool signalled = false;
  for (const Time end = now() + std::chrono::milliseconds(timeout);;) {
    const ssize_t result = read(event, data, length, flags);
    if (result != -FI_EAGAIN || signalled || (timeout >= 0 && now() >= end)) return result;
    signalled = try_wait() && !sleep_on(readable, timeout < 0 ? kForever : end - now());
  }
}

bool EventQueue::try_wait() {
  bool armed = descriptor() >= 0;
  visit_sources([&](Worker& worker, Source& source) { armed = source.descriptor->arm(worker, nullptr) && armed; });
  const std::lock_guard events_lock(events_mutex_);
  return armed && events_.empty();
}

int EventQueue::control(int command, void* argument) {
  return control_wait_object(waiting_ ? FI_WAIT_FD : FI_WAIT_NONE, command, argument, [&] { return descriptor(); });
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
    [](fid_eq* handle, fi_eq_err_entry* entry, uint64_t flags) {
      return guarded([&] { return queue_of(handle).read_failure(entry, flags); });
    },
    [](fid_eq* handle, uint32_t event, const void* data, size_t length, uint64_t /*flags*/) {
      return guarded([&] { return queue_of(handle).write(event, data, length); });
    },
    [](fid_eq* handle, uint32_t* event, void* data, size_t length, int timeout, uint64_t flags) {
      return guarded([&] { return queue_of(handle).wait_and_read(event, data, length, timeout, flags); });
    },
    [](fid_eq* /*handle*/, int code, const void* error_data, char* buffer, size_t length) {
      return describe_error(code, code == kRejected ? "the listener rejected the connection" : error_data, buffer,
                            length);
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

#include "api/completion/cq.hpp"

#include "api/address.hpp"

namespace xfer {
namespace {

// As prov_errno: the error data is an address, and not text.
constexpr int kStranger = 0;

// From API 1.20 an error entry ends in src_addr, which older headers lack.
constexpr size_t kSourceOffset = offsetof(fi_cq_err_entry, err_data_size) + sizeof(size_t);
#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 20)
static_assert(kSourceOffset == offsetof(fi_cq_err_entry, src_addr));
#endif

}  // namespace

// Each format is a prefix of the tagged one.
template <typename Entry>
[[gnu::always_inline]] inline ssize_t Cq::take(void* buffer, size_t count, fi_addr_t* sources) {
  const size_t readable = completions.readable();
  if (readable == 0) return completions.has_failure() ? -FI_EAVAIL : -FI_EAGAIN;
  if (buffer == nullptr && count != 0) [[unlikely]]
    return -FI_EINVAL;
  count = std::min(count, readable);
  for (size_t index = 0; index < count; ++index) {
    const Completion& completion = completions.pop();
    std::memcpy(static_cast<Entry*>(buffer) + index, &completion.entry, sizeof(Entry));
    if (sources != nullptr) sources[index] = completion.source;
  }
  return static_cast<ssize_t>(count);
}

template <typename Entry>
ssize_t Cq::wait_and_take(void* buffer, size_t count, fi_addr_t* sources, int timeout) {
  require_wait_object();
  ssize_t result = -FI_EAGAIN;
  const auto done = [&] {
    result = take<Entry>(buffer, count, sources);
    return result != -FI_EAGAIN || std::exchange(signalled_, false);
  };
  Wait(worker, &completions).until(done, timeout_of(timeout), OnSignal::kEnd);
  return result;
}

ssize_t Cq::take_failure(fi_cq_err_entry& entry) {
  const Locked locked(worker);
  if (!completions.has_failure()) return -FI_EAGAIN;
  const Failure failure = completions.pop_failure();
  // Field by field, since the caller's structure may be an older and shorter one.
  std::memcpy(&entry, &failure.entry, sizeof failure.entry);
  entry.olen = failure.lost_bytes;
  entry.err = entry.prov_errno = failure.error.code();
  if (domain->fabric->api_version >= FI_VERSION(1, 20))
    store(reinterpret_cast<std::byte*>(&entry) + kSourceOffset, failure.source);
  const bool sized = domain->fabric->api_version >= FI_VERSION(1, 5);
  if (failure.stranger) {
    entry.prov_errno = kStranger;
    give_error_data(entry, GivenAddress(*failure.stranger, domain->address_format).bytes(), false, error_data_, sized);
  } else if (entry.err == FI_ENOMSG || entry.err == FI_ECANCELED) {
    // The code says it all, and callers who expect these do not always initialise the entry.
    give_error_data(entry, {}, false, error_data_, sized);
  } else {
    const std::string text = failure.error.after(format("%s failed", operation_name(entry.flags))).explanation();
    give_error_data(entry, bytes_of_text(text.c_str()), true, error_data_, sized);
  }
  return 1;
}

// With no wait object there is nobody to wake. Mercury calls it all the same.
void Cq::signal() {
  const Locked locked(worker);
  signalled_ = true;
  if (descriptor_) descriptor_->ring();
  locked->wake();
}

bool Cq::try_wait() {
  const Locked locked(worker);
  return descriptor().arm(*locked, &completions) && completions.empty() && !std::exchange(signalled_, false);
}

namespace {

// Field by field, so that they need not be gathered in memory first.
template <typename Entry>
[[gnu::always_inline]] inline void write_entry(Entry& to, const fi_cq_tagged_entry& from) {
  to.op_context = from.op_context;
  if constexpr (sizeof to >= sizeof(fi_cq_msg_entry)) {
    to.flags = from.flags;
    to.len = from.len;
  }
  if constexpr (sizeof to >= sizeof(fi_cq_data_entry)) {
    to.buf = from.buf;
    to.data = from.data;
  }
  if constexpr (sizeof to == sizeof from) to.tag = from.tag;
}

// With `Held`, `token` holds the lock.
template <typename Entry, bool WithSources, bool Held = true>
[[gnu::noinline]] ssize_t poll_and_take(Cq& queue, void* buffer, size_t count, Biased::Token token,
                                        fi_addr_t* sources) noexcept {
  if (Held && token == nullptr) __builtin_unreachable();
  return guarded([&]() __attribute__((always_inline)) {
    const Locked worker(queue.worker, token);
    worker->poll();
    return queue.take<Entry>(buffer, count, WithSources ? sources : nullptr);
  });
}

// For when a poll would find nothing. `token` holds the lock.
template <typename Entry>
[[gnu::noinline]] ssize_t only_take(Cq& queue, void* buffer, size_t count, Biased::Token token, fi_addr_t* sources) {
  const ssize_t taken = queue.take<Entry>(buffer, count, sources);
  BiasedLock::unlock(*token);
  return taken;
}

// Writes the completions of a ring's messages straight into the caller's array. `token` holds the lock.
template <typename Entry, bool WithSources, tagged::Reach Kind>
[[gnu::noinline, gnu::flatten]] ssize_t read_ring(Cq& queue, void* buffer, size_t count, Biased::Token token,
                                                  Engine::Ring& ring, Engine& engine, fi_addr_t* sources) {
  const auto report = [=](size_t index, const Completion& completion) {
    write_entry(static_cast<Entry*>(buffer)[index], completion.entry);
    if (WithSources && sources != nullptr) sources[index] = completion.source;
  };
  const size_t taken = buffer != nullptr ? engine.receive_from<Kind>(ring, queue.completions, count, report) : 0;
  if (taken == 0) [[unlikely]]
    return poll_and_take<Entry, WithSources>(queue, buffer, count, token, sources);
  BiasedLock::unlock(*token);
  return static_cast<ssize_t>(taken);
}

// The same for the queues of a NIC.
template <typename Entry, bool WithSources>
[[gnu::noinline, gnu::flatten]] ssize_t read_queues(Cq& queue, void* buffer, size_t count, Biased::Token token,
                                                    Engine::Queues& queues, Engine& engine,
                                                    fi_addr_t* sources) noexcept {
  if (token == nullptr) __builtin_unreachable();
  size_t taken = 0;
  const ssize_t otherwise = guarded([&]() __attribute__((always_inline))->ssize_t {
    const Locked worker(queue.worker, token);
    const bool any =
        engine.receive_from(queues, queue.completions, count, taken, [=](size_t index, const Completion& completion) {
          write_entry(static_cast<Entry*>(buffer)[index], completion.entry);
          if (WithSources && sources != nullptr) sources[index] = completion.source;
        });
    worker->after_poll(any);
    return taken == 0 && !queue.completions.empty() ? queue.take<Entry>(buffer, count, WithSources ? sources : nullptr)
                                                    : -FI_EAGAIN;
  });
  return taken != 0 ? static_cast<ssize_t>(taken) : otherwise;
}

// It makes no call unless there is something to do, since most reads find nothing.
template <typename Entry, bool WithSources = true>
[[gnu::always_inline]] inline ssize_t read_from(fid_cq* handle, void* buffer, size_t count, fi_addr_t* sources) {
  auto& queue = static_cast<Cq&>(*handle);
  Biased worker(queue.worker);
  if (!worker) [[unlikely]]
    return poll_and_take<Entry, true, false>(queue, buffer, count, nullptr, sources);
  const auto poll = [&]() __attribute__((always_inline)) {
    return poll_and_take<Entry, WithSources>(queue, buffer, count, worker.release(), sources);
  };
  Engine* engine = worker->only_engine();
  if (engine == nullptr) return poll();
  List<Engine::Ring>* rings = engine->only_rings();
  if (rings == nullptr) {
    Engine::Queues* queues = engine->only_queues();
    if (queues == nullptr || buffer == nullptr) return poll();
    return read_queues<Entry, WithSources>(queue, buffer, count, worker.release(), *queues, *engine, sources);
  }
  for (Engine::Ring* ring = rings->first(); ring != nullptr; ring = rings->after(*ring)) {
    if (ring->is_unusual()) [[unlikely]]
      return poll();
    HeaderWord header{};
    if (!ring->peek(header)) continue;
    if (!queue.completions.empty() || worker->count_poll(true)) return poll();
    if (engine->suits_leaf(header))
      return read_ring<Entry, WithSources, tagged::Reach::kLeaf>(queue, buffer, count, worker.release(), *ring, *engine,
                                                                 sources);
    return read_ring<Entry, WithSources, tagged::Reach::kUsual>(queue, buffer, count, worker.release(), *ring, *engine,
                                                                sources);
  }
  if (worker->count_poll(false)) return poll();
  if (queue.completions.empty()) return -FI_EAGAIN;
  return only_take<Entry>(queue, buffer, count, worker.release(), WithSources ? sources : nullptr);
}

template <typename Entry>
ssize_t read(fid_cq* handle, void* buffer, size_t count) {
  return read_from<Entry, false>(handle, buffer, count, nullptr);
}

// A threshold is a hint, and the wait ends at the first entry.
template <typename Entry>
ssize_t wait_from(fid_cq* handle, void* buffer, size_t count, fi_addr_t* sources, const void* /*condition*/,
                  int timeout) {
  return guarded([&] { return static_cast<Cq&>(*handle).wait_and_take<Entry>(buffer, count, sources, timeout); });
}

template <typename Entry>
ssize_t wait(fid_cq* handle, void* buffer, size_t count, const void* condition, int timeout) {
  return wait_from<Entry>(handle, buffer, count, nullptr, condition, timeout);
}

ssize_t read_failure(fid_cq* handle, fi_cq_err_entry* entry, uint64_t /*flags*/) {
  if (entry == nullptr) return -FI_EINVAL;
  return guarded([&] { return static_cast<Cq&>(*handle).take_failure(*entry); });
}

int signal(fid_cq* handle) {
  return guarded([&] {
    static_cast<Cq&>(*handle).signal();
    return 0;
  });
}

const char* describe(fid_cq* /*queue*/, int code, const void* error_data, char* buffer, size_t length) {
  return describe_error(
      code, code == kStranger && error_data != nullptr ? "the sender is not in the address vector" : error_data, buffer,
      length);
}

int control(fid* handle, int command, void* argument) {
  return guarded([&] { return object_of<Cq>(handle).control(command, argument); });
}

fi_ops base_ops = object_ops<Cq>(kUnsupported, control);

template <typename Entry>
fi_ops_cq queue_ops = {sizeof(fi_ops_cq), read<Entry>,      read_from<Entry>, read_failure,
                       wait<Entry>,       wait_from<Entry>, signal,           describe};

// A read that finds nothing shows that the application has no receive for the datagrams that have come.
template <auto Entry>
constexpr auto kDropping = [](fid_cq* handle, auto... arguments) {
  auto& queue = static_cast<Cq&>(*handle);
  const ssize_t result = (queue.plain_ops->*Entry)(handle, arguments...);
  if (result != -FI_EAGAIN) return result;
  return guarded([&] {
    const Locked worker(queue.worker);
    if (!queue.completions.empty()) return result;
    for (Engine* engine : worker->engines()) engine->drop_datagrams(queue.completions);
    return result;
  });
};

fi_ops_cq datagram_ops = {sizeof(fi_ops_cq),
                          kDropping<&fi_ops_cq::read>,
                          kDropping<&fi_ops_cq::readfrom>,
                          read_failure,
                          kDropping<&fi_ops_cq::sread>,
                          kDropping<&fi_ops_cq::sreadfrom>,
                          signal,
                          describe};

fi_ops_cq* ops_for(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_UNSPEC:
    case FI_CQ_FORMAT_CONTEXT: return &queue_ops<fi_cq_entry>;
    case FI_CQ_FORMAT_MSG: return &queue_ops<fi_cq_msg_entry>;
    case FI_CQ_FORMAT_DATA: return &queue_ops<fi_cq_data_entry>;
    case FI_CQ_FORMAT_TAGGED: return &queue_ops<fi_cq_tagged_entry>;
    default: refuse(FI_EINVAL, "fi_cq_open: an unknown format");
  }
}

}  // namespace

void Cq::expect_datagrams() { ops = &datagram_ops; }

int open_queue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** result, void* context) {
  return guarded([&] {
    require(attributes != nullptr && result != nullptr, FI_EINVAL, "fi_cq_open: a null argument");
    require((attributes->flags & ~FI_AFFINITY) == 0, FI_EBADFLAGS, "fi_cq_open: unsupported flags");
    fi_ops_cq* ops = ops_for(attributes->format);
    auto* queue = new Cq(static_cast<Domain&>(*domain), attributes->wait_obj);
    *(*result = queue) = {{FI_CLASS_CQ, context, &base_ops}, ops};
    queue->plain_ops = ops;
    if (attributes->format == FI_CQ_FORMAT_UNSPEC) attributes->format = FI_CQ_FORMAT_CONTEXT;
    return 0;
  });
}

}  // namespace xfer

// Posted receives and unexpected messages: matching them, and completing receives. Each endpoint has its own, unless it
// uses that of a shared receive context.
#pragma once

#include <unordered_map>

#include "base/pool.hpp"
#include "proto/completion.hpp"
#include "proto/gpu_paths.hpp"
#include "proto/pending.hpp"
#include "proto/tagged/matcher.hpp"
#include "session/session.hpp"

namespace xfer::tagged {

// Where one endpoint's receives complete.
struct ReceiveSink : CompletionSink {
  // `strangers` is FI_SOURCE_ERR.
  void bind(const CompletionSink& sink, bool strangers) {
    *this = {sink, strangers, sink.counter == nullptr && !strangers ? sink.queue : nullptr};
  }

  bool reports_strangers = false;
  CompletionQueue* plain_queue = nullptr;  // the queue, unless a completion also counts or may be an error entry
};

class Source {
 public:
  Source(Session& with, GpuPaths& paths, const ReceiveSink& at) : session(with), gpu(paths), sink(at) {}

  [[nodiscard]] bool has_directed_receives() const { return directed_ != 0; }

  // As Buffer::write, for a message of this peer's.
  [[gnu::always_inline]] void write(const Receive& receive, size_t offset, Bytes bytes) {
    if (receive.is_on_gpu()) [[unlikely]]
      return gpu.write(&receive, receive.buffer, offset, bytes);
    receive.buffer.write(offset, bytes);
  }

  Session& session;
  GpuPaths& gpu;
  const ReceiveSink& sink;  // of the endpoint that it sends to

 private:
  friend class Inbox;
  size_t directed_ = 0;
};

// How much an instantiation of the eager receive takes on. It declines the rest, and has then done nothing.
enum class Reach : uint8_t {
  kLeaf,   // short messages for the receive whose turn it is, which need no call. The receives must be in order
  kUsual,  // any that fits its receive and leaves the sender enough allowance, which cannot throw
  kAny,
};

// What a receive or a peek asks for.
struct RxAttr {
  uint64_t tag;
  uint64_t ignore;
  void* context;
  bool tagged;
  bool report;
  bool multi = false;
};

inline bool is_tagged(const Envelope& envelope) { return (envelope.flags & wire::kTagged) != 0; }
inline uint64_t receive_flags(bool tagged) { return FI_RECV | (tagged ? FI_TAGGED : FI_MSG); }

inline Completion completion_of(void* context, const Envelope& envelope, void* buffer) {
  const uint64_t flags =
      receive_flags(is_tagged(envelope)) | ((envelope.flags & wire::kHasData) != 0 ? FI_REMOTE_CQ_DATA : 0);
  return {{context, flags, envelope.length, buffer, envelope.data, envelope.tag},
          envelope.source->session.peer().address()};
}

// For PendingText.
std::string describe_arrival(const Envelope& envelope, const Receive& receive);

class Inbox {
 public:
  void set_min_multi_receive(size_t size) { min_multi_receive_ = size; }
  // Its owner's. A receive that has met a message ends at the sink of that message's source instead.
  ReceiveSink& sink() { return sink_; }
  [[nodiscard]] CompletionQueue* plain_queue() const { return sink_.plain_queue; }

  Matcher& matcher(bool tagged) { return matchers_[tagged ? 1 : 0]; }
  std::span<Matcher> matchers() { return matchers_; }

  // Whether make() allocates nothing.
  [[nodiscard]] bool has_spare() const { return receives_.has_spare(); }

  // The caller assigns the buffer, and says if any of it is GPU memory.
  [[gnu::always_inline]] Receive& make(Source* source, const RxAttr& attr) {
    Receive& receive = receives_.make();
    receive.source = source;
    receive.tag = attr.tag;
    receive.ignore = attr.ignore;
    receive.context = attr.context;
    receive.tagged = attr.tagged;
    receive.manner = attr.report ? Receive::kReported : 0;
    if (attr.tagged) return receive;
    receive.multi = attr.multi;
    receive.whole = nullptr;
    return receive;
  }

  // Lets it wait for a message.
  [[gnu::always_inline]] void post(Receive& receive) {
    Source* source = receive.source;
    matcher(receive.tagged).receives.add(receive);
    if (source != nullptr) ++source->directed_;
  }

  // The usual case: a receive that is next or hashed, if the message fits its host memory and a completion is wanted.
  template <Reach Kind>
  [[gnu::always_inline]] Receive* next_for(const Envelope& envelope) {
    PostedReceives& receives = matcher(is_tagged(envelope)).receives;
    Receive* next = receives.find_next<Kind == Reach::kLeaf>(envelope.source, envelope.tag);
    if (Kind == Reach::kUsual && next == nullptr) [[unlikely]]
      next = receives.find_indexed(envelope.source, envelope.tag);
    const bool is_plain = next != nullptr && envelope.length <= next->buffer.front().length &&
                          next->manner == Receive::kReported && (is_tagged(envelope) || !next->multi);
    return is_plain ? next : nullptr;
  }

  // Ends the receive that next_for has found. `report` gets its completion.
  template <Reach Kind, typename Report>
  [[gnu::always_inline]] void fill(Receive& receive, const Envelope& envelope, const std::byte* payload,
                                   Report report) {
    Kind == Reach::kLeaf ? List<Receive, ByAge>::remove(receive)
                         : matcher(is_tagged(envelope)).receives.remove(receive);
    if (receive.source != nullptr) --receive.source->directed_;
    std::byte* start = receive.buffer.front().start;
    report(completion_of(receive.context, envelope, start));
    receives_.destroy(receive);
    copy_payload(start, payload, envelope.length);
  }

  // Takes the receive for a message, if one is posted.
  Receive* take(const Envelope& envelope);
  // The next part of a posted multi-receive buffer, or null if it has been released because the message does not fit.
  Receive* slice(Receive& whole, size_t length);

  // These end a receive that is not posted, once a GPU has finished with it. The payload has been written, as far as it
  // fits.
  void complete(Receive& receive, const Envelope& envelope) {
    receive.is_on_gpu() ? land(receive, envelope) : report(receive, envelope);
  }
  void fail(Receive& receive, const Source& source, const Error& cause);

  // These end posted receives.
  bool cancel(void* context);
  // All of them if `source` is null, and else those that are directed at it.
  void fail_posted(const Source* source, const Error& cause);
  // Makes the receives that are directed at `from` wait for `to` instead.
  void redirect(Source& from, Source& to);

  Unexpected& hold(const Envelope& envelope, Unexpected::Form form);
  void forget(Unexpected& message);
  // Takes a message out of matching, until take_claim.
  void claim(Unexpected& message, void* context);
  [[nodiscard]] bool has_claim(void* context) const { return claims_.contains(context); }
  // Null if there is none.
  Unexpected* take_claim(void* context);
  // All the claims on messages that came to one endpoint.
  std::vector<Unexpected*> take_claims(const ReceiveSink& at);

  // Claimed ones too. `visit` may forget the message, and ends the walk by returning false.
  template <typename Visit>
  void for_each_message(Visit visit) {
    for (Matcher& each : matchers_) {
      for (Unexpected& message : each.messages.all()) {
        if (!visit(message)) return;
      }
    }
    for (const auto& [context, message] : claims_) visit(*message);
  }

  // Destroys all receives and messages, with no completion.
  void clear();
  // As for a Pool.
  bool shrink();
  // Returns how many receives and messages there are.
  std::pair<size_t, size_t> describe(PendingText& text);

 private:
  void withdraw(Receive& receive);
  void report(Receive& receive, const Envelope& envelope);
  void land(Receive& receive, const Envelope& envelope);
  void report_failure(Receive& receive, const CompletionSink& sink, const Error& cause);
  [[gnu::cold]] static void report_fault(Completion completion, const Source& source, size_t room);
  uint64_t retire(Receive& receive);
  static void report_release(const CompletionSink& sink, void* context);
  void abandon(Receive& receive, const Error& cause);

  ReceiveSink sink_;
  size_t min_multi_receive_ = 64;
  Pool<Receive> receives_;
  Pool<Unexpected> messages_;
  std::array<Matcher, 2> matchers_;
  std::unordered_map<void*, Unexpected*> claims_;  // by the caller's context
};

}  // namespace xfer::tagged

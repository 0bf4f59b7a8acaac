#include "memory/gpu/cuda/stream.hpp"

#include <deque>

#include "memory/mr.hpp"

namespace xfer::cuda {
namespace {

class CudaStream final : public Stream {
 public:
  CudaStream(const Api& api, Life context, bool can_flush) : api_(api), context_(context), can_flush_(can_flush) {
    const InContext current(api_, context_);
    current.check();
    api_.check(api_.create_queue(&queue_, kNonBlocking), "cuStreamCreate");
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  ~CudaStream() override {
    const InContext current(api_, context_);
    if (!current) return;
    if (!running_.empty()) api_.await_queue(queue_);
    for (const Running& copy : running_) api_.destroy_event(copy.event);
    for (Event event : spare_events_) api_.destroy_event(event);
    api_.destroy_queue(queue_);
  }

  void copy(const Piece& to, const Piece& from, CopyEnd& end) override {
    const InContext current(api_, context_);
    current.check();
    if (spare_events_.empty()) {
      Event event = nullptr;
      api_.check(api_.create_event(&event, kNoTiming), "cuEventCreate");
      spare_events_.push_back(event);
    }
    const auto is_staging = [](const Piece& piece) { return piece.mr != nullptr && piece.mr->gpu == nullptr; };
    if (is_staging(from)) {
      api_.check(api_.upload(to.address(), from.start, to.length, queue_), "cuMemcpyHtoDAsync");
    } else if (is_staging(to)) {
      api_.check(api_.download(to.start, from.address(), to.length, queue_), "cuMemcpyDtoHAsync");
    } else {
      api_.check(api_.copy(to.address(), from.address(), to.length, queue_), "cuMemcpyDtoDAsync");
    }
    if (const Result result = api_.record_event(spare_events_.back(), queue_); result != kSuccess) {
      api_.await_queue(queue_);  // nothing else would tell when the copy has let go of its memory
      throw api_.failure(result, "cuEventRecord");
    }
    running_.push_back({spare_events_.back(), &end});
    spare_events_.pop_back();
  }

  void flush(const Piece& /*where*/, CopyEnd& end) override { flushes_.push_back(&end); }

  bool poll() override {
    if (running_.empty() && flushes_.empty()) return true;
    const InContext current(api_, context_);
    if (!flushes_.empty()) {
      const Result result = current && can_flush_ ? api_.flush_writes(kCurrentContext, kToOwner) : current.result();
      for (CopyEnd* end : flushes_) finish(*end, result, "cuFlushGPUDirectRDMAWrites");
      flushes_.clear();
    }
    for (Result result = current.result(); !running_.empty(); running_.pop_front()) {
      // A failure is the context's, so no later copy runs.
      if (result == kSuccess) result = api_.query_event(running_.front().event);
      if (result == kNotReady) break;
      // Nothing else would tell that the copies have let go of their memory.
      if (result != kSuccess && !std::exchange(has_failed_, true) && current) api_.await_queue(queue_);
      finish(*running_.front().end, result, "cuEventQuery");
      spare_events_.push_back(running_.front().event);
    }
    return !has_failed_;
  }

 private:
  struct Running {
    Event event;
    CopyEnd* end;
  };

  void finish(CopyEnd& end, Result result, const char* call) const {
    end.has_come = true;
    if (result != kSuccess) end.failure = api_.failure(result, call);
  }

  const Api& api_;
  Life context_;
  const bool can_flush_;
  bool has_failed_ = false;
  Queue queue_ = nullptr;
  std::deque<Running> running_;
  std::vector<Event> spare_events_;
  std::vector<CopyEnd*> flushes_;
};

}  // namespace

std::unique_ptr<Stream> open_stream(const Api& api, Life context, bool can_flush) {
  return std::make_unique<CudaStream>(api, context, can_flush);
}

}  // namespace xfer::cuda

// An endpoint's triggered operations, until their counters have reached their thresholds and they are posted.
#pragma once

#include <functional>
#include <list>
#include <memory>

#include "proto/completion.hpp"
#include "proto/pending.hpp"

namespace xfer {

// Their counters share the endpoint's lock.
class Triggers {
 public:
  struct Operation {
    void* context;
    uint64_t action;             // the flags of its completion
    std::function<void()> post;  // it may throw
  };

  explicit Triggers(const CompletionSinks& sinks) : sinks_(sinks) {}

  // `counter` is kept alive until then.
  void add(const std::shared_ptr<Counter>& counter, uint64_t threshold, Operation operation);
  [[nodiscard]] bool is_any_due() const { return !due_.empty(); }
  // Posts those that are due: of one counter by threshold, and then by age. Returns whether there were any.
  bool post_due();

  bool cancel(void* context);
  // Ends the receives, the other operations, or both: `directions` has FI_RECV or FI_TRANSMIT.
  void cancel_all(uint64_t directions);
  // Returns how many there are.
  size_t describe(PendingText& text) const;

  std::function<void()> on_due;

 private:
  struct Entry;
  using Entries = std::list<Entry>;

  struct Entry final : Counter::Threshold {
    Entry(Triggers& of, Operation asked) : triggers(of), operation(std::move(asked)) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    void on_reached() override;

    Triggers& triggers;
    std::shared_ptr<Counter> counter;  // null once it is due
    Operation operation;
    Entries::iterator place;
    Counter::Thresholds::iterator threshold;
  };

  void fail(const Operation& operation, const Error& cause) const;

  const CompletionSinks& sinks_;
  Entries waiting_;
  Entries due_;
};

}  // namespace xfer

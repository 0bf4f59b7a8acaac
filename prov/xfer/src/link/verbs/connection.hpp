// A reliable connection. connection_setup.cpp makes and ends it, and connection_traffic.cpp uses it.
#pragma once

#include <vector>

#include "link/verbs/async_events.hpp"
#include "link/verbs/send_queue.hpp"

namespace xfer::verbs {

// What a connection needs from its link.
class Host {
 public:
  Host(LinkEvents& listener, fi_xfer_counts& counted, const PathOptions& path)
      : events(listener), counts(counted), options(path) {}

  // Throws if the settings leave out the id's device.
  virtual Rail& rail_for(const rdma_cm_id& id) = 0;
  // Starts to resolve the address, on a new id.
  virtual CmId resolve(const Name& name) = 0;
  virtual void report_unresolved(const Name& name, const Error& cause) = 0;

  LinkEvents& events;
  fi_xfer_counts& counts;
  const PathOptions options;
  List<VerbsConnection> draining;

 protected:
  ~Host() = default;
};

class VerbsConnection final : public Connection, public ListNode<>, public ListNode<HasChores> {
 public:
  // Dials. A failure comes by on_closed.
  VerbsConnection(Host& host, const Name& name);
  // Accepts, or else rejects and closes unheard.
  VerbsConnection(Host& host, const CmEvent& request);
  ~VerbsConnection();

  void on_cm_event(const CmEvent& event);
  void on_async_events();
  void on_receive(const ibv_wc& completion, Packet& packet);
  void on_send_completion(const ibv_wc& completion);
  void do_chores();

  // For one that is draining. Once it returns true the engine has heard the last of it, and the caller destroys it.
  bool finish_draining(Time now);

  void close() override;

 private:
  enum class State : uint8_t { kResolving, kConnecting, kAccepting, kOpen, kDraining };

  std::byte* reserve(uint32_t size) override;
  bool commit(FrameHeader header, bool want_receipt) override;
  std::optional<Exposure> expose(const void* start, size_t length) override;
  Start start(Transfer& transfer) override;
  void probe() override;
  [[nodiscard]] std::string describe_rails() const override;

  void resolve();
  void on_unresolved(const Error& cause);
  void make_queue_pair();
  void open(const Established& established);
  void on_rejected(const CmEvent& event);
  void fail(Ending ending, Error cause);
  void fail(const ibv_wc& completion);
  void return_unfinished();

  Packet* take_packet(size_t size);
  bool post_receive(Packet& packet);
  void return_credits();
  void retire_up_to(uint64_t id);
  void end_transfer(Transfer& transfer, Transfer::Outcome outcome);
  void notify_if_writable();
  void check_refusal() {
    if (sends_->refusal() != 0) [[unlikely]]
      on_refusal();
  }
  void on_refusal();

  Host& host_;
  Rail* rail_ = nullptr;
  State state_;
  bool blocked_ = false;
  bool flush_due_ = false;
  Packet* reserved_ = nullptr;
  uint32_t credits_ = 0;  // packets that the peer has room for
  uint32_t owed_ = 0;     // credits that the peer has yet to hear of
  uint32_t window_ = 0;
  uint32_t backed_packets_ = 0;

  Name name_;  // the one dialled
  bool announced_;
  unsigned resolutions_ = 0;
  std::vector<Transfer*> invisible_writes_;
  std::vector<Packet*> own_receives_;
  uint32_t own_receives_posted_ = 0;

  Ending ending_ = Ending::kBroken;
  Error cause_;
  const Transfer* rejected_ = nullptr;
  bool marker_pending_ = false;
  std::optional<Time> draining_since_;

  CmId id_;
  std::optional<Negotiation> negotiation_;
  std::optional<AsyncMailbox> mailbox_;
  std::optional<SendQueue> sends_;  // from the moment that it is established
};

}  // namespace xfer::verbs

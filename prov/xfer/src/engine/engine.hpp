// One endpoint's protocol engine: it hears its links, and gives each event to the step that it belongs to.
#pragma once

#include "engine/core.hpp"
#include "engine/pending.hpp"
#include "engine/transmit.hpp"
#include "link/shm/connection.hpp"

namespace xfer {

class Engine final : public Core, public LinkEvents {
 public:
  using Core::Core;
  ~Engine();

  // Handles what has arrived, and returns whether there was anything.
  [[gnu::always_inline]] bool poll() {
    bool any = rings != nullptr && rings->poll_rings();
    for (Polled& part : polled_links) any |= part.poll();
    flush();
    return any;
  }

  // Sends what events have left to be sent. Due after reactor handlers have run.
  void flush() {
    if (!acks_due.empty()) [[unlikely]]
      send_acks(*this);
  }

  [[nodiscard]] bool is_connecting() const { return !unsettled.empty(); }

  // As for a Link.
  void tick(Time now);
  [[nodiscard]] Duration tick_interval() const;
  void arm();

 private:
  // A poll may destroy or merge peers. So whoever can poll reaches none, and code that holds one takes only the Core.
  using Core::peers;

  void on_established(Connection& connection) override;
  void on_frame(Connection& connection, FrameHeader header, const std::byte* frame) override;
  void on_transmitted(Connection& connection, uint32_t count) override;
  void on_writable(Connection& connection) override;
  void on_transfer(Transfer& transfer, Transfer::Outcome outcome) override;
  void on_unconfirmed(Connection& connection, Bytes frame) override;
  void on_closed(Channel& channel, Ending ending, const Error& cause) override;

  void on_any_frame(Connection& connection, FrameHeader header, const std::byte* frame);
  void on_other_frame(Connection& connection, FrameHeader header, const std::byte* frame);
  void on_numbered_frame(Peer& peer, FrameHeader header, wire::Reader reader);
  void on_bad_frame(Connection& connection, const Error& cause);
  void drop_silent_callers();

  // Incoming connections that no session has taken yet, and the sweep that first saw each.
  std::unordered_map<Channel*, std::optional<Time>> callers_;
  RunningClock running_{greeting_patience(config.settings) / 10};
  Time next_sweep_{};
  StallWatch stall_watch_;
};

}  // namespace xfer

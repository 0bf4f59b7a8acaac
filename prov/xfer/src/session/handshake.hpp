// The first frame each way on a connection, which begins a session or resumes it.
#pragma once

#include "session/peer_table.hpp"

namespace xfer {

class Handshake final : public Greeter {
 public:
  Handshake(SessionContext& context, PeerTable& peers) : context_(context), peers_(peers) {}

  [[nodiscard]] bool has_callers() const { return !callers_.empty(); }
  [[nodiscard]] bool has_parked(const Session& session) const { return parked_.contains(&session); }
  // Due at each sweep. A caller that was only stopped dials again. Returns how many others are slow, of those that
  // their link counts as connections.
  size_t drop_silent_callers(Time now);

 private:
  // An incoming connection that no session has taken.
  struct Caller {
    std::optional<Time> since;  // the sweep that first saw it
    bool has_greeted = false;
    const Session* parked_for = nullptr;
  };

  // A caller that waits until a session's own connection has drained, or until our own kHello is answered.
  struct Parked {
    Connection* connection;
    Greeted hello;
  };

  bool has_room_for_caller() override { return context_.has_room_for_caller(); }
  void on_caller(Channel& channel) override { callers_.try_emplace(&channel); }
  void on_established(Connection& connection) override { on_caller(connection); }
  void on_frame(Connection& connection, HeaderWord header, const std::byte* frame) override;
  void on_closed(Channel& channel, Ending ending, const Error& cause) override;
  void greet(Session& session) override;
  void on_answer(Session& session, HeaderWord header, wire::Reader reader) override;
  void admit_parked(Session& session) override;

  [[nodiscard]] wire::Greeting greeting(const Session* session) const;
  void send(Connection& connection, wire::Type type, wire::Greeting body, bool with_addresses) const;
  void refuse(Connection& connection, wire::Verdict verdict);
  void on_hello(Connection& connection, const Greeted& hello);
  void accept(Session& session, Connection& connection, const Greeted& hello);
  void park(Session& session, Connection& connection, const Greeted& hello);
  std::optional<Parked> unpark(const Session& session);
  [[nodiscard]] bool is_of_another_type(const Greeted& theirs) const;
  void open(Session& session, const Greeted& theirs);
  void on_alias(Session& alias, const Greeted& welcome);
  void merge(Session& alias, Session& session);
  static const Name& name_to_dial(const Session& session);
  static void dial_again_later(Session& session, const char* why);

  SessionContext& context_;
  PeerTable& peers_;
  uint64_t dials_ = 0;
  std::unordered_map<Channel*, Caller> callers_;
  std::unordered_map<const Session*, Parked> parked_;
};

}  // namespace xfer

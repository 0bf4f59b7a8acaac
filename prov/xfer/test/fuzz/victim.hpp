// An endpoint with a region and operations under way, whose peer is the fuzzer.
#pragma once

#include <deque>

#include "engine/directory.hpp"
#include "engine/eager.hpp"
#include "engine/engine.hpp"
#include "engine/farewell.hpp"
#include "engine/initiator.hpp"
#include "engine/session.hpp"
#include "fuzz/input.hpp"

namespace xfer::fuzz {

class Victim {
 public:
  Victim(const Name& own, const Name& other, const Settings& settings) : peer_name(other) {
    addresses_.insert(other);
    region_.key = 1;
    region_.access = kRemoteRead | kRemoteWrite;
    region_.buffer.assign(memory_.data(), memory_.size());
    regions_.add(region_);
    engine.emplace(EngineConfig{own, 1, settings, {}}, addresses_, regions_);
    engine->sends = engine->receives = engine->reads = engine->writes = {&queue_, nullptr};
  }
  Victim(const Victim&) = delete;
  Victim& operator=(const Victim&) = delete;
  ~Victim() {
    engine.reset();
    regions_.remove(region_);
  }

  static Settings choose_settings(Input& input) {
    Settings settings;
    settings.dump = false;
    settings.unexpected_budget = input.below(2) == 0 ? 1 << 20 : 5000;
    settings.unexpected_messages = 2;
    return settings;
  }

  Peer& peer() { return *static_cast<Core&>(*engine).peers.at(0); }

  [[nodiscard]] wire::Greeting greeting() const {
    wire::Greeting sound{};
    sound.incarnation = sound.session = sound.dial = 1;
    sound.allowance = 8192;
    sound.features = wire::kKnownFeatures;
    sound.name = peer_name;
    sound.dialled = engine->config.name;
    return sound;
  }

  // What an application might do next.
  void act(Input& input) {
    if (engine->closing || operations_.size() == kMostOperations) return;
    const unsigned action = input.below(8);
    if (action == 7) return meddle(input);
    Started& started = operations_.emplace_back(input.word() % (kLongest + 1));
    const iovec piece{started.bytes.data(), started.bytes.size()};
    Intent intent{&started, input.below(2), 0, wire::kTagged, static_cast<Level>(input.below(4)), true};
    intent.fence = input.below(8) == 7;
    const wire::Target target{input.below(3), 0, 0, piece.iov_len};
    if (action < 2) return receive(started, intent.tag, action == 0 ? nullptr : &peer());
    if (action == 6) return add(started, intent, target);
    intent.inject = action == 2 && piece.iov_len <= kInjectSize;
    if (action < 4) return queue_send(*engine, peer(), intent, {&piece, 1});
    queue_rma(*engine, peer(), intent, action == 4 ? FI_READ : FI_WRITE, {&piece, 1}, {&target, 1});
  }

  // No operation ends twice, and its buffer is freed when it has ended.
  void collect() {
    while (!queue_.empty()) {
      void* context = queue_.readable() != 0 ? queue_.pop().entry.op_context : queue_.pop_failure().entry.op_context;
      auto& started = *static_cast<Started*>(context);
      insist(!std::exchange(started.ended, true));
      started.bytes = std::vector<std::byte>();
    }
  }

  // For when the peer has gone, and the deadline has passed.
  void insist_that_all_has_ended() {
    if (engine->closing) return;
    fail_receives(*engine, {FI_ECANCELED, ""});
    collect();
    for (const Started& started : operations_) insist(started.ended);
  }

  const Name peer_name;
  std::optional<Engine> engine;

 private:
  static constexpr size_t kLongest = 100000;
  static constexpr size_t kMostOperations = 24;

  struct Started {
    explicit Started(size_t length) : bytes(length) {}
    std::vector<std::byte> bytes;
    bool ended = false;
  };

  void receive(Started& started, uint64_t tag, Peer* source) {
    Receive& receive = engine->receive_pool.make();
    receive.source = source;
    receive.tag = receive.ignore = tag;
    receive.context = &started;
    receive.tagged = receive.report = true;
    receive.buffer.assign(started.bytes.data(), started.bytes.size());
    post(*engine, receive);
  }

  void add(Started& started, const Intent& intent, wire::Target target) {
    started.bytes.resize(target.length = 8);
    AtomicRequest request{FI_UINT64, FI_SUM, {}, {}, {}, true};
    request.operands.assign(started.bytes.data(), 8);
    request.compared.assign(nullptr, 0);
    request.results = request.operands;
    queue_atomic(*engine, peer(), intent, request, {&target, 1});
  }

  void meddle(Input& input) {
    const unsigned action = input.below(8);
    if (action == 0) return begin_farewell(*engine);
    if (action == 1) {
      invalidate(region_);
      regions_.remove(region_);
      regions_.add(region_);
    } else if (!operations_.empty()) {
      void* context = &operations_[input.below(operations_.size())];
      if (!cancel_receive(*engine, context)) cancel_queued(*engine, context);
    }
  }

  AddressTable addresses_;
  RegionTable regions_;
  std::vector<std::byte> memory_ = std::vector<std::byte>(70000);
  Region region_;
  CompletionQueue queue_;
  std::deque<Started> operations_;
};

}  // namespace xfer::fuzz

// An endpoint with a region and operations under way, whose peer is the fuzzer.
#pragma once

#include <deque>

#include "fuzz/input.hpp"
#include "fuzz/links.hpp"
#include "runtime/engine.hpp"

namespace xfer::fuzz {

class Victim {
 public:
  Victim(const EndpointConfig& config, const Name& other, MakeLinks links)
      : peer_name(other),
        links_(config.name, config.settings),
        nics_(config.settings, reactor),
        regions_(config.settings) {
    addresses_.insert(other);
    region_.key = 1;
    region_.access = kRemoteRead | kRemoteWrite;
    open_region();
    make_links = std::move(links);
    engine.emplace(config, addresses_, regions_, &links_, nics_, reactor);
    const CompletionSink sink{&queue};
    engine->bind({sink, sink, sink, sink, {}, {}}, false);
  }
  Victim(const Victim&) = delete;
  Victim& operator=(const Victim&) = delete;
  ~Victim() { engine.reset(); }

  static Settings choose_settings(Input& input) {
    Settings settings;
    settings.dump = false;
    settings.unexpected_budget = input.below(2) == 0 ? 1 << 20 : 5000;
    settings.unexpected_messages = 2;
    return settings;
  }

  const Session& session() {
    struct Insider : Core {
      using Core::sessions;
    };
    return *((*engine).*&Insider::sessions)().peers().at(kPeer);
  }
  [[nodiscard]] bool is_closing() const { return closing_; }

  [[nodiscard]] wire::Greeting greeting() const {
    wire::Greeting sound{};
    sound.incarnation = sound.session = sound.dial = 1;
    sound.allowance = 8192;
    sound.features = wire::kKnownFeatures;
    sound.name = peer_name;
    sound.dialled = engine->config().name;
    return sound;
  }

  // What an application might do next.
  void act(Input& input) {
    if (closing_ || operations_.size() == kMostOperations) return;
    const unsigned action = input.below(8);
    if (action == 7) return meddle(input);
    Started& started = operations_.emplace_back(input.word() % (kLongest + 1));
    TxAttr attr{&started, input.below(2), 0, wire::kTagged, static_cast<Level>(input.below(4)), true};
    attr.fence = input.below(8) == 7;
    const size_t length = started.bytes.size();
    const wire::Target target{input.below(3), 0, 0, length};
    if (action < 2) return receive(started, attr.tag, action == 0 ? FI_ADDR_UNSPEC : kPeer);
    if (action == 6) return add(started, attr, target);
    attr.inject = action == 2 && length <= kInjectSize;
    if (action < 4) {
      engine->send(kPeer, attr, started.buffer());
    } else {
      engine->rma(kPeer, attr, action == 4 ? FI_READ : FI_WRITE, started.buffer(), only(target));
    }
  }

  void start_long_write() {
    Started& started = operations_.emplace_back(kLongest);
    engine->rma(kPeer, {.context = &started, .report = true}, FI_WRITE, started.buffer(), only({1, 0, 0, kLongest}));
  }

  // No operation ends twice, and its buffer is freed when it has ended.
  void collect() {
    while (!queue.empty()) {
      void* context = queue.readable() != 0 ? queue.pop().entry.op_context : queue.pop_failure().entry.op_context;
      auto& started = *static_cast<Started*>(context);
      insist(!std::exchange(started.ended, true));
      started.bytes = std::vector<std::byte>();
    }
  }

  // For when the peer has gone, and the deadline has passed.
  void insist_that_all_has_ended() {
    if (closing_) return;
    for (Started& started : operations_) {
      if (started.receives) engine->cancel(&started);
    }
    collect();
    for (const Started& started : operations_) insist(started.ended);
  }

  const Name peer_name;
  Reactor reactor;
  CompletionQueue queue;
  std::optional<Engine> engine;

 private:
  static constexpr fi_addr_t kPeer = 0;
  static constexpr size_t kLongest = 100000;
  static constexpr size_t kMostOperations = 24;

  struct Started {
    explicit Started(size_t length) : bytes(length) {}
    Buffer buffer() { return Buffer({bytes.data(), bytes.size()}); }

    std::vector<std::byte> bytes;
    bool receives = false;
    bool ended = false;
  };

  static rma::Targets only(const wire::Target& target) {
    rma::Targets targets;
    targets.add(target);
    return targets;
  }

  void open_region() {
    region_.memory =
        &region_memory_.emplace(regions_.watch, Buffer({memory_.data(), memory_.size()}), region_.access, true);
    regions_.add(region_);
  }

  void receive(Started& started, uint64_t tag, fi_addr_t source) {
    started.receives = true;
    engine->receive(source, {.tag = tag, .ignore = tag, .context = &started, .tagged = true, .report = true},
                    started.buffer());
  }

  void add(Started& started, const TxAttr& attr, wire::Target target) {
    started.bytes.resize(target.length = 8);
    engine->atomic(kPeer, attr, {FI_UINT64, FI_SUM, started.buffer(), Buffer(Piece{}), started.buffer(), true},
                   only(target));
  }

  void meddle(Input& input) {
    const unsigned action = input.below(8);
    if (action == 0) {
      closing_ = true;
      engine->begin_closing(true);
    } else if (action == 1) {
      regions_.remove(region_);
      engine->invalidate(region_.key);
      open_region();
    } else if (!operations_.empty()) {
      engine->cancel(&operations_[input.below(operations_.size())]);
    }
  }

  LinkSet links_;
  DomainNics nics_;
  AddressTable addresses_;
  rma::RegionTable regions_;
  std::vector<std::byte> memory_ = std::vector<std::byte>(70000);
  std::optional<RegionMemory> region_memory_;
  rma::Region region_;
  bool closing_ = false;
  std::deque<Started> operations_;
};

}  // namespace xfer::fuzz

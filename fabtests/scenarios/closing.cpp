// Closing in any order, with work under way, and without leaving anything behind.
#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "fixture/connection.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kKey = 5;

enum Object : unsigned { kFabric, kEq, kDomain, kAv, kCq, kCounter, kRegion, kListener, kRdm, kMsg, kObjects };

constexpr unsigned bits(std::initializer_list<Object> objects) {
  unsigned all = 0;
  for (const Object object : objects) all |= 1U << object;
  return all;
}

// For each object, those that keep it open.
constexpr std::array<unsigned, kObjects> kUsers = {bits({kEq, kDomain, kListener}),
                                                   bits({kListener, kMsg}),
                                                   bits({kAv, kCq, kCounter, kRegion, kRdm, kMsg}),
                                                   bits({kRdm}),
                                                   bits({kRdm, kMsg}),
                                                   bits({kRegion, kRdm, kMsg})};

std::array<fid*, kObjects> open_one_of_each(fi_info* rdm_info, fi_info* msg_info, Bytes memory) {
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  CHECK_OK(fi_fabric(rdm_info->fabric_attr, &fabric, nullptr));
  CHECK_OK(fi_domain(fabric, rdm_info, &domain, nullptr));
  fid_eq* eq = open_event_queue(fabric, FI_WAIT_FD);
  fi_av_attr av_attr{};
  fid_av* av = nullptr;
  CHECK_OK(fi_av_open(domain, &av_attr, &av, nullptr));
  fi_cq_attr cq_attr{};
  fid_cq* cq = nullptr;
  CHECK_OK(fi_cq_open(domain, &cq_attr, &cq, nullptr));
  fi_cntr_attr counter_attr{};
  fid_cntr* counter = nullptr;
  CHECK_OK(fi_cntr_open(domain, &counter_attr, &counter, nullptr));
  fid_mr* region = nullptr;
  CHECK_OK(fi_mr_reg(domain, memory.data, memory.size, kRemoteAccess, 0, kKey, FI_RMA_EVENT, &region, nullptr));
  CHECK_OK(fi_mr_bind(region, &counter->fid, FI_REMOTE_WRITE));
  fid_pep* listener = nullptr;
  CHECK_OK(fi_passive_ep(fabric, msg_info, &listener, nullptr));
  CHECK_OK(fi_pep_bind(listener, &eq->fid, 0));
  const auto open_endpoint = [&](fi_info* info, fid& needed) {
    fid_ep* ep = nullptr;
    CHECK_OK(fi_endpoint(domain, info, &ep, nullptr));
    CHECK_OK(fi_ep_bind(ep, &needed, 0));
    CHECK_OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK_OK(fi_ep_bind(ep, &counter->fid, FI_SEND));
    return &ep->fid;
  };
  return {&fabric->fid,
          &eq->fid,
          &domain->fid,
          &av->fid,
          &cq->fid,
          &counter->fid,
          &region->fid,
          &listener->fid,
          open_endpoint(rdm_info, av->fid),
          open_endpoint(msg_info, eq->fid)};
}

// Each object in turn is held back until nothing else will close, so that each reason to be busy is once the only one.
SCENARIO(closing_in_every_wrong_order_gives_ebusy, kNoTraffic) {
  fi_info* rdm_info = find_info({.caps = kOneSidedCaps | FI_RMA_EVENT});
  fi_info* msg_info = find_info(kConnected);
  Buffer memory(kSmall);
  for (unsigned held = kEq; held < kObjects; ++held) {
    const Note note("held back", held);
    const auto objects = open_one_of_each(rdm_info, msg_info, memory);
    unsigned open = (1U << kObjects) - 1;
    const auto close_all_but = [&](unsigned spared) {
      for (unsigned before = 0; std::exchange(before, open) != open;) {
        for (unsigned object = 0; object < kObjects; ++object) {
          if (object == spared || (open & (1U << object)) == 0) continue;
          const Note inner("closing", object);
          const bool busy = (kUsers[object] & open) != 0;
          CHECK_EQ(fi_close(objects[object]), busy ? -FI_EBUSY : 0);
          if (!busy) open &= ~(1U << object);
        }
      }
    };
    close_all_but(held);
    close_all_but(kObjects);
    CHECK_EQ(open, 0);
  }
  fi_freeinfo(rdm_info);
  fi_freeinfo(msg_info);
}

// The CPU faults on the buffers afterwards, and a NIC that wrote to them would show.
void end_amid_transfers(fi_ep_type type, bool shut_down) {
  constexpr size_t kSize = 512 * kKiB;
  Pair pair({.type = type, .caps = kOneSidedCaps});
  Buffer window(2 * kSize, 1);
  const Region region(pair.b, window, kKey);
  const Remote start = region.at(pair.to_b);
  read_and_check(pair.a, kSmall, start, 1);
  Buffer source(kSize, 2);
  pair.b.send(source, pair.to_a, 1);
  pair.a.await_arrivals(1);

  const Pages buffers(5 * kSize);
  const auto part = [&](size_t index) { return Bytes{buffers.data() + index * kSize, kSize}; };
  pair.a.post(part(0), 1);
  start_read(pair.a, part(1), start);
  start_write(pair.a, part(2), start + kSize);
  start_fetch_add(pair.a, reinterpret_cast<uint64_t*>(part(3).data), start);
  pair.a.send(part(4), pair.to_b, 2);
  if (shut_down) {
    CHECK_OK(fi_shutdown(pair.a.ep, 0));
  } else {
    pair.a.close_endpoint();
  }
  std::memset(buffers.data(), kBlank, buffers.size());
  CHECK_OK(mprotect(buffers.data(), buffers.size(), PROT_NONE));

  pair.b.outcome(source.data());
  poll_for(50);
  CHECK_OK(mprotect(buffers.data(), buffers.size(), PROT_READ));
  check_blank(buffers.data(), buffers.size());
  if (shut_down) CHECK_EQ(pair.a.completions.size(), 5);
  pair.a.completions.clear();  // any of them may have ended first
}

SCENARIO(closing_amid_transfers_leaves_their_buffers_alone, kAlsoOnGpu) {
  set("PEER_DEADLINE", "2s");
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG}) end_amid_transfers(type, false);
}

SCENARIO(shutting_down_amid_transfers_leaves_their_buffers_alone, kAlsoOnGpu) { end_amid_transfers(FI_EP_MSG, true); }

// The leaks_ cases also run under Valgrind.
void use_and_abandon(fi_ep_type type) {
  Buffer source(kLarge, 1);
  Buffer target(kLarge);
  Pair pair({.type = type, .caps = kOneSidedCaps, .wait = FI_WAIT_FD, .counters = true});
  for (const size_t size : kTierSizes) {
    pair.transfer(size);
    pair.transfer_unexpected(size);
  }
  Buffer window(kLarge, 1);
  const Region region(pair.b, window, kKey);
  read_and_check(pair.a, kLarge, region.at(pair.to_b), 1);
  write_and_wait(pair.a, kLarge, region.at(pair.to_b), 2);
  uint64_t old = 0;
  start_fetch_add(pair.a, &old, region.at(pair.to_b));
  pair.a.done(&old);
  fi_cq_tagged_entry entry{};
  CHECK_EQ(fi_cq_sread(pair.a.cq, &entry, 1, nullptr, 1), -FI_EAGAIN);

  // A posted receive, messages that nobody takes, and a send that nobody matches.
  pair.b.post(target, 1);
  const uint64_t arrived = pair.b.counts().messages_received;
  pair.a.inject({source.data(), kInjectSize}, pair.to_b, 2);
  pair.a.send(source, pair.to_b, 3);
  pair.b.await_arrivals(arrived + 2);
  pair.b.close_endpoint();
  CHECK_GE(pair.a.outcome(source.data()).err, 1);
}

SCENARIO(leaks_none_from_rdm_endpoints, kShmOnly | kAlsoOnGpu) { use_and_abandon(FI_EP_RDM); }

SCENARIO(leaks_none_from_connected_endpoints, kShmOnly | kAlsoOnGpu) { use_and_abandon(FI_EP_MSG); }

SCENARIO(leaks_none_from_requests_rejected_or_unread, kShmOnly | kNoTraffic) {
  const Node rejected(kConnected);
  const Node ignored(kConnected);
  const Listener listener({.type = FI_EP_MSG, .wait = FI_WAIT_UNSPEC});
  CHECK_OK(fi_connect(rejected.ep, &listener.name, "1", 1));
  const Event request = next_event(listener.eq, FI_CONNREQ);
  CHECK_OK(fi_reject(listener.pep, request.info->handle, "no", 2));
  fi_freeinfo(request.info);
  CHECK_OK(fi_connect(ignored.ep, &listener.name, "2", 1));
  EventBuffer buffer;
  uint32_t type = 0;
  CHECK_GE(fi_eq_sread(listener.eq, &type, &buffer, sizeof buffer, patience_ms(), FI_PEEK), 1);
}

}  // namespace
}  // namespace scenarios

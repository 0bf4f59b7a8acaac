// What Sandia OpenSHMEM, Mercury, NIXL and GASNet do that an MPI does not.
#include "fixture/log.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

SCENARIO(openshmem_binds_counters_after_enabling, kOneSided) {
  Pair pair({.caps = kOneSidedCaps | FI_RMA_EVENT, .tx_flags = FI_DELIVERY_COMPLETE});
  Buffer window(kLarge);
  const Region region(pair.b, window, 1);
  write_and_wait(pair.a, kLarge, region.at(pair.to_b),
                 1);  // so the initiator knows the region as one that is not counted

  pair.a.writes = open_counter(pair.a.domain);
  pair.b.remote_writes = open_counter(pair.b.domain);
  CHECK_OK(fi_ep_bind(pair.a.ep, &pair.a.writes->fid, FI_WRITE));
  CHECK_OK(fi_ep_bind(pair.b.ep, &pair.b.remote_writes->fid, FI_REMOTE_WRITE));
  CHECK_EQ(fi_ep_bind(pair.a.ep, &pair.a.writes->fid, FI_WRITE), -FI_EINVAL);
  pair.round_trip();
  write_and_wait(pair.a, kLarge, region.at(pair.to_b), 2);
  CHECK_OK(fi_cntr_wait(pair.b.remote_writes, 1, patience_ms()));
  window.check_holds(2);
  CHECK_EQ(fi_cntr_read(pair.a.writes), 1);
  CHECK_EQ(fi_cntr_read(pair.b.remote_writes), 1);
}

SCENARIO(mercury_names_the_protocol_and_signals_a_queue_with_no_wait_object, kAnyLink) {
  Pair pair({.tx_flags = FI_INJECT_COMPLETE, .wait = FI_WAIT_NONE});
  CHECK_EQ(pair.a.info->ep_attr->protocol, FI_PROTO_XFER);
  CHECK_EQ(FI_PROTO_XFER, 0xf8666572);
  fi_info* again = nullptr;
  CHECK_OK(fi_getinfo(FI_VERSION(1, 13), nullptr, nullptr, 0, pair.a.info, &again));
  fi_freeinfo(again);
  CHECK_OK(fi_cq_signal(pair.a.cq));
  pair.transfer(kSmall);
}

SCENARIO(nixl_is_told_how_to_have_key_0_for_every_region, kNoTraffic) {
  constexpr Options kOptions{.caps = FI_MSG | FI_RMA, .mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY};
  Buffer window(kSmall);
  {
    const Node node(kOptions);
    const Region first(node, window, 0);
    const Warnings warnings;
    fid_mr* second = nullptr;
    CHECK_EQ(fi_mr_reg(node.domain, window.data(), kSmall, kRemoteAccess, 0, 0, 0, &second, nullptr), -FI_ENOKEY);
    check_says(warnings.text(), "needs FI_XFER_MR_BASIC=1");
  }
  set("MR_BASIC", "1");
  const Node node(kOptions);
  CHECK_EQ(node.info->domain_attr->mr_mode, kOptions.mr_mode);  // all three together, as older GASNet wants
  const Region first(node, window, 0);
  const Region second(node, window, 0);
  CHECK(fi_mr_key(first.mr) != fi_mr_key(second.mr));
}

}  // namespace
}  // namespace scenarios

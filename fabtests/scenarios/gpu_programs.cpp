// The hints and first calls of programs that move GPU memory, as their sources make them. The programs themselves do
// not run here. An API version is capped at that of the libfabric that is loaded.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <functional>

#include "gpu_cases.hpp"

namespace scenarios {
namespace {

constexpr size_t kSize = 256 * kKiB;

struct Program {
  uint32_t version;
  std::function<void(fi_info& hints)> ask;
  fi_cq_format format;
  uint64_t bind_flags = 0;
  std::function<void(fi_info& info)> before_endpoint{};
  std::function<void(fid_ep* ep)> before_enable{};
};

class Rank {
 public:
  explicit Rank(const Program& program) {
    fi_info* hints = fi_allocinfo();
    hints->ep_attr->type = FI_EP_RDM;
    program.ask(*hints);
    CHECK_OK(fi_getinfo(std::min(program.version, fi_version()), nullptr, nullptr, 0, hints, &info));
    fi_freeinfo(hints);
    CHECK((info->caps & FI_HMEM) != 0 && (info->domain_attr->mr_mode & FI_MR_PROV_KEY) != 0);
    if (on_verbs()) CHECK(info->nic != nullptr && info->nic->device_attr != nullptr);
    fi_av_attr av_attributes{};
    fi_cq_attr cq_attributes{};
    fi_cntr_attr counter_attributes{};
    cq_attributes.format = program.format;
    counter_attributes.wait_obj = FI_WAIT_UNSPEC;
    CHECK_OK(fi_fabric(info->fabric_attr, &fabric_, nullptr));
    CHECK_OK(fi_domain(fabric_, info, &domain_, nullptr));
    CHECK_OK(fi_av_open(domain_, &av_attributes, &av_, nullptr));
    CHECK_OK(fi_cq_open(domain_, &cq_attributes, &cq_, nullptr));
    CHECK_OK(fi_cntr_open(domain_, &counter_attributes, &counter, nullptr));
    if (program.before_endpoint) program.before_endpoint(*info);
    CHECK_OK(fi_endpoint(domain_, info, &ep, nullptr));
    CHECK_OK(fi_ep_bind(ep, &cq_->fid, FI_TRANSMIT | FI_RECV | program.bind_flags));
    CHECK_OK(fi_ep_bind(ep, &av_->fid, 0));
    if (program.bind_flags != 0) CHECK_OK(fi_ep_bind(ep, &counter->fid, FI_READ | FI_WRITE));
    if (program.before_enable) program.before_enable(ep);
    CHECK_OK(fi_enable(ep));
  }
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  ~Rank() {
    for (fid_mr* mr : regions_) CHECK_OK(fi_close(&mr->fid));
    close_counted(ep);
    for (fid* object : {&counter->fid, &cq_->fid, &av_->fid, &domain_->fid, &fabric_->fid}) CHECK_OK(fi_close(object));
    fi_freeinfo(info);
  }

  // All three keep an address in 56 bytes.
  fi_addr_t meet(const Rank& other) {
    std::array<char, 56> name{};
    size_t size = name.size();
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    CHECK_OK(fi_getname(&other.ep->fid, name.data(), &size));
    CHECK_EQ(fi_av_insert(av_, name.data(), 1, &address, 0, nullptr), 1);
    return address;
  }

  // Every region asks for key 0.
  fid_mr* add(Buffer& buffer, uint64_t access, bool by_dmabuf = false) {
    const iovec piece{buffer.data(), buffer.size()};
    fi_mr_attr attributes = attributes_of(piece, access, is_on_gpu(buffer.data()) ? FI_HMEM_CUDA : FI_HMEM_SYSTEM);
    const Dmabuf dmabuf{by_dmabuf ? export_dmabuf(buffer.data(), buffer.size()) : -1, 0, buffer.size(), buffer.data()};
    if (by_dmabuf) attributes.mr_iov = reinterpret_cast<const iovec*>(&dmabuf);
    CHECK_OK(fi_mr_regattr(domain_, &attributes, by_dmabuf ? kByDmabuf : 0, &regions_.emplace_back()));
    if (by_dmabuf) close(dmabuf.fd);
    return regions_.back();
  }

  // The other rank's service thread does its part.
  fi_cq_tagged_entry next(Here here = Here()) {
    fi_cq_tagged_entry entry{};
    ssize_t count = 0;
    for (Deadline deadline("a completion", here); (count = fi_cq_read(cq_, &entry, 1)) == -FI_EAGAIN;) deadline.pause();
    check_equal(count, 1, "fi_cq_read", here);
    return entry;
  }

  fi_info* info = nullptr;
  fid_ep* ep = nullptr;
  fid_cntr* counter = nullptr;

 private:
  fid_fabric* fabric_ = nullptr;
  fid_domain* domain_ = nullptr;
  fid_av* av_ = nullptr;
  fid_cq* cq_ = nullptr;
  std::vector<fid_mr*> regions_;
};

uint64_t address_of(Buffer& buffer) { return reinterpret_cast<uintptr_t>(buffer.data()); }

// It keeps GPUDirect only if CUDA may be forbidden, and gives up at any other refusal than this one.
void set_nccl_options(fid_ep* ep) {
  const int without_shm = set_switch(ep, kSharedMemoryPermitted, false);
  CHECK(without_shm == 0 || (on_shm() && without_shm == -FI_EOPNOTSUPP));
  CHECK_EQ(set_switch(ep, kCudaPermitted, false), on_verbs() ? 0 : -FI_EOPNOTSUPP);
}

void forbid_driver_on_verbs(bool forbidden) {
  if (on_verbs()) stand_in_driver().forbid_calls(forbidden);
}

SCENARIO(gpu_replays_aws_ofi_nccl_with_sendrecv, kGpuOnly | kNotOnIwarp) {
  if (on_verbs()) strict().reach_gpus(STRICT_VERBS_DMABUF);
  const auto ask = [](fi_info& hints) {
    hints.caps = FI_LOCAL_COMM | FI_REMOTE_COMM | FI_TAGGED | FI_MSG | FI_HMEM | FI_RMA | FI_READ;
    hints.mode = FI_CONTEXT | FI_CONTEXT2;
    hints.domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT | kDescribedMode;
    hints.domain_attr->mr_key_size = 2;
    hints.domain_attr->threading = FI_THREAD_SAFE;
    hints.tx_attr->msg_order = hints.rx_attr->msg_order = FI_ORDER_SAS;
  };
  const Program program{FI_VERSION(1, 20), ask, FI_CQ_FORMAT_TAGGED, 0, {}, set_nccl_options};
  Buffer source(2 * kMiB, 1);
  Buffer target(2 * kMiB);
  Buffer flushed(8, Memory::kHost);
  Rank a(program);
  Rank b(program);
  const fi_addr_t to_b = a.meet(b);
  const fi_addr_t self = b.meet(b);
  fid_mr* sending = a.add(source, FI_SEND | FI_RECV | FI_REMOTE_READ, true);
  fid_mr* receiving = b.add(target, FI_SEND | FI_RECV | FI_REMOTE_READ, true);
  fid_mr* flushing = b.add(flushed, FI_SEND | FI_RECV | FI_READ);
  forbid_driver_on_verbs(true);
  for (const size_t size : {size_t{8}, kSize}) {
    CHECK_OK(fi_trecv(b.ep, target.data(), target.size(), fi_mr_desc(receiving), FI_ADDR_UNSPEC, 1, 0, context(1)));
    CHECK_OK(fi_tsend(a.ep, source.data(), size, fi_mr_desc(sending), to_b, 1, context(2)));
    CHECK_EQ(b.next().len, size);
    a.next();
    CHECK_OK(fi_read(b.ep, flushed.data(), 4, fi_mr_desc(flushing), self, address_of(target), fi_mr_key(receiving),
                     context(3)));
    b.next();
    flushed.check_prefix(4, 1);
    target.check_prefix(size, 1);
  }
  forbid_driver_on_verbs(false);
}

SCENARIO(gpu_replays_aws_ofi_nccl_with_rdma, kGpuOnly | kNotOnIwarp) {
  if (on_verbs()) strict().reach_gpus(STRICT_VERBS_DMABUF);
  const auto ask = [](fi_info& hints) {
    hints.caps = FI_MSG | FI_RMA | FI_HMEM | FI_LOCAL_COMM | FI_REMOTE_COMM;
    hints.mode = FI_CONTEXT | FI_CONTEXT2;
    hints.domain_attr->mr_mode = FI_MR_LOCAL | kDescribedMode;
    hints.domain_attr->mr_key_size = 2;
    hints.domain_attr->threading = FI_THREAD_COMPLETION;
    hints.domain_attr->cq_data_size = 4;
  };
  const Program program{FI_VERSION(1, 18), ask, FI_CQ_FORMAT_DATA, 0, {}, set_nccl_options};
  constexpr uint64_t kAccess = FI_SEND | FI_RECV | FI_READ | FI_WRITE | kRemoteAccess;
  constexpr size_t kEager = 1000;
  Buffer source(kSize, 1);
  Buffer target(kSize);
  Buffer bounce(8 * kKiB, Memory::kHost);
  Rank a(program);
  Rank b(program);
  const fi_addr_t to_b = a.meet(b);
  const fi_addr_t self = b.meet(b);
  void* sending = fi_mr_desc(a.add(source, kAccess));
  fid_mr* receiving = b.add(target, kAccess);
  fid_mr* bouncing = b.add(bounce, kAccess);
  forbid_driver_on_verbs(true);

  // A short message lands in host memory, and a read from its own address takes it to the GPU.
  CHECK_OK(fi_recv(b.ep, bounce.data(), bounce.size(), fi_mr_desc(bouncing), FI_ADDR_UNSPEC, context(1)));
  CHECK_OK(fi_senddata(a.ep, source.data(), kEager, sending, 5, to_b, context(2)));
  CHECK_EQ(b.next().data, 5);
  a.next();
  CHECK_OK(fi_read(b.ep, target.data(), kEager, fi_mr_desc(receiving), self, address_of(bounce), fi_mr_key(bouncing),
                   context(3)));
  b.next();
  target.check_prefix(kEager, 1);

  CHECK_OK(
      fi_writedata(a.ep, source.data(), kSize, sending, 6, to_b, address_of(target), fi_mr_key(receiving), context(4)));
  CHECK_EQ(b.next().data, 6);
  target.check_holds(1);
  a.next();
  bounce.blank();
  CHECK_OK(fi_read(b.ep, bounce.data(), 4, fi_mr_desc(bouncing), self, address_of(target), fi_mr_key(receiving),
                   context(5)));
  b.next();
  bounce.check_prefix(4, 1);
  forbid_driver_on_verbs(false);
}

// In its mode for verbs. Its heap has no context, and its endpoints do not name FI_HMEM.
SCENARIO(gpu_replays_nvshmem, kGpuOnly | kOneSided) {
  const auto ask = [](fi_info& hints) {
    hints.caps = FI_RMA | FI_HMEM | FI_ATOMIC;
    hints.domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints.domain_attr->threading = FI_THREAD_COMPLETION;
    hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  };
  const auto before_endpoint = [](fi_info& info) {
    info.ep_attr->tx_ctx_cnt = 0;
    info.caps = FI_RMA | FI_ATOMIC;
    info.mode = info.tx_attr->mode = info.rx_attr->mode = 0;
  };
  const Program program{FI_VERSION(1, 5), ask, FI_CQ_FORMAT_UNSPEC, FI_SELECTIVE_COMPLETION, before_endpoint};
  Buffer ours(kSize + 8, 1, Memory::kPooled);
  Buffer theirs(kSize + 8, Memory::kPooled);
  Rank a(program);
  Rank b(program);
  const fi_addr_t to_b = a.meet(b);
  void* desc = fi_mr_desc(a.add(ours, FI_READ | FI_WRITE | kRemoteAccess));
  const uint64_t key = fi_mr_key(b.add(theirs, FI_READ | FI_WRITE | kRemoteAccess));
  const uint64_t signal = address_of(theirs) + kSize;
  const uint64_t value = 40;
  CHECK_OK(fi_write(a.ep, ours.data(), kSize, desc, to_b, address_of(theirs), key, nullptr));
  CHECK_OK(fi_inject_write(a.ep, &value, sizeof value, to_b, signal, key));
  CHECK_OK(fi_cntr_wait(a.counter, 2, patience_ms()));
  check_pattern(theirs.data(), kSize, 1);
  CHECK_OK(fi_fetch_atomic(a.ep, &value, 1, nullptr, ours.data() + kSize, desc, to_b, signal, key, FI_UINT64, FI_SUM,
                           nullptr));
  CHECK_OK(fi_cntr_wait(a.counter, 3, patience_ms()));
  CHECK_EQ(word_at(ours.data() + kSize), 40);
  CHECK_OK(fi_read(a.ep, ours.data(), 8, desc, to_b, signal, key, nullptr));
  CHECK_OK(fi_cntr_wait(a.counter, 4, patience_ms()));
  CHECK_EQ(word_at(ours.data()), 80);
}

// It names only remote rights, and joins 16 writes with FI_MORE, each with CQ data.
SCENARIO(gpu_replays_nixl, kGpuOnly | kOneSided) {
  constexpr size_t kWrites = 16;
  constexpr size_t kPage = kSize / kWrites;
  fi_info* found = find_info({.hmem = false});
  const auto ask = [&](fi_info& hints) {
    hints.caps = FI_MSG | FI_RMA | FI_HMEM | FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SOURCE;
    hints.mode = FI_CONTEXT;
    hints.domain_attr->mr_mode = FI_MR_LOCAL | kDescribedMode;
    hints.domain_attr->mr_key_size = 2;
    hints.domain_attr->name = strdup(found->domain_attr->name);
    hints.domain_attr->threading = FI_THREAD_COMPLETION;
  };
  const Program program{FI_VERSION(1, 18), ask, FI_CQ_FORMAT_DATA};
  Buffer source(kSize, 1);
  Buffer target(kSize);
  Rank a(program);
  Rank b(program);
  fi_freeinfo(found);
  const fi_addr_t to_b = a.meet(b);
  void* desc = fi_mr_desc(a.add(source, kRemoteAccess));
  const uint64_t key = fi_mr_key(b.add(target, kRemoteAccess));
  for (size_t page = 0; page < kWrites; ++page) {
    const iovec local{source.data() + page * kPage, kPage};
    const fi_rma_iov remote{address_of(target) + page * kPage, kPage, key};
    const fi_msg_rma message{&local, &desc, 1, to_b, &remote, 1, context(page), page};
    CHECK_OK(fi_writemsg(a.ep, &message, FI_REMOTE_CQ_DATA | FI_COMPLETION | (page + 1 < kWrites ? FI_MORE : 0)));
  }
  for (size_t page = 0; page < kWrites; ++page) CHECK_EQ(b.next().data, page);
  target.check_holds(1);
  for (size_t page = 0; page < kWrites; ++page) a.next();
  source.blank();
  CHECK_OK(fi_read(a.ep, source.data(), kSize, desc, to_b, address_of(target), key, context(0)));
  a.next();
  source.check_holds(1);
}

}  // namespace
}  // namespace scenarios

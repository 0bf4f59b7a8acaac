// Registrations, and the buffers that requests name.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>

#include "cuda/stand_in.hpp"
#include "strict/cards.hpp"
#include "strict/keys.hpp"
#include "strict/layer.hpp"
#include "strict/real.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

using namespace strict;

namespace {

// mlx4 and older mlx5 choose a page size up to this from the real address, and then apply it to the iova.
constexpr uint64_t largest_page = 1ULL << 31;

size_t pinned_by(const void* address, size_t length) {
  const auto page = static_cast<size_t>(getpagesize());
  return (reinterpret_cast<uintptr_t>(address) % page + length + page - 1) / page * page;
}

int refusal(State& state, const Region& region) {
  if ((region.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0 &&
      (region.access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    violate(state, rule::access_flags, "access %#x lets peers write, without local write", region.access);
    return EINVAL;
  }
  if (!region.gpu_pages && (region.iova - reinterpret_cast<uintptr_t>(region.address)) % largest_page != 0)
    violate(state, rule::region_address, "iova %#" PRIx64 " and address %p differ in their low 31 bits", region.iova,
            static_cast<void*>(region.address));
  if (state.requires_relaxed_ordering && (region.access & IBV_ACCESS_RELAXED_ORDERING) == 0) return EOPNOTSUPP;
  if (region.length > state.faults.registrations_above && strikes(state, state.faults.registrations)) return ENOMEM;
  rlimit limit{};
  return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && state.pinned + region.pinned > limit.rlim_cur ? ENOMEM : 0;
}

void delay_if_slow(size_t length) {
  Locked state;
  if (length <= state->faults.slow_above) return;
  ++state->stats.injected;
  const auto began = std::chrono::steady_clock::now();
  while (std::chrono::steady_clock::now() - began < state->faults.slow_by) {
    state.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    state.lock();
  }
}

// Whether the device may yet touch the region on behalf of this queue pair.
bool may_touch(QueuePair& pair, const Region& region) {
  if (pair.failed || !pair.receiving) return false;
  auto uses = [&](const Pieces& pieces) {
    return std::any_of(pieces.begin(), pieces.end(), [&](auto& piece) { return piece.region.get() == &region; });
  };
  auto& posted = pair.receives().posted;
  return std::any_of(pair.sends.begin(), pair.sends.end(), [&](auto& send) { return uses(send.pieces); }) ||
         std::any_of(posted.begin(), posted.end(), [&](auto& entry) { return uses(entry.second.pieces); });
}

ibv_mr* pin(ibv_pd* pd, std::shared_ptr<Region> region) {
  if (fails(*pd->context->device, "ibv_reg_mr")) return nullptr;
  delay_if_slow(region->length);
  if (const int error = refusal(*Locked(), *region)) {
    errno = error;
    return nullptr;
  }
  ibv_mr* mr = REAL(ibv_reg_mr_iova2)(pd, region->address, region->length, region->iova, region->access);
  if (mr == nullptr) return nullptr;

  const Locked state;
  mr->rkey = alias_key(mr->rkey);
  state->pinned += region->pinned;
  ++state->stats.registrations;
  if ((region->access & IBV_ACCESS_RELAXED_ORDERING) != 0) ++state->stats.relaxed_registrations;
  state->stats.largest_registration = std::max<uint64_t>(state->stats.largest_registration, region->length);
  state->regions[{pd, mr->lkey}] = std::move(region);
  return mr;
}

// The device gets a writable mapping of a dmabuf of the stand-in's.
ibv_mr* pin_gpu(ibv_pd* pd, int fd, uint64_t offset, size_t length, uint64_t iova, unsigned access) {
  const off_t first = lseek(fd, 0, SEEK_CUR);
  const size_t size = offset + length;
  void* pages = first >= 0 ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, first) : MAP_FAILED;
  if (pages == MAP_FAILED) return nullptr;
  auto region = std::make_shared<Region>(Region{static_cast<char*>(pages) + offset, iova, length, access, 0});
  region->gpu_pages = {pages, [size](void* start) { munmap(start, size); }};
  return pin(pd, std::move(region));
}

}  // namespace

bool strict::is_on_gpu(const State& state, const ibv_sge& sge) {
  return state.gpu_access != STRICT_VERBS_NO_GPU && std::ranges::any_of(state.regions, [&](const auto& entry) {
           return entry.second->gpu_pages && sge.addr - entry.second->iova < entry.second->length;
         });
}

Pieces strict::locate(State& state, ibv_pd* pd, std::span<const ibv_sge> list, bool written) {
  Pieces pieces;
  for (const ibv_sge& sge : list) {
    if (sge.length == 0) continue;
    const auto* found = find(state.regions, {pd, sge.lkey});
    if (found == nullptr) {
      violate(state, rule::local_key, "lkey %#x is not registered in this protection domain", sge.lkey);
      continue;
    }
    const Region& region = **found;
    const uint64_t offset = sge.addr - region.iova;
    if (offset > region.length || sge.length > region.length - offset)
      violate(state, rule::local_key, "%u bytes at %#" PRIx64 " are outside lkey %#x (%zu bytes at %#" PRIx64 ")",
              sge.length, sge.addr, sge.lkey, region.length, region.iova);
    else if (written && (region.access & IBV_ACCESS_LOCAL_WRITE) == 0)
      violate(state, rule::local_key, "lkey %#x is a destination, and has no local write access", sge.lkey);
    else
      pieces.push_back({*found, region.address + offset, sge.length});
  }
  return pieces;
}

std::optional<size_t> strict::digest(const Pieces& pieces) {
  constexpr size_t edge = 256;
  if (pieces.empty()) return {};
  std::array<char, 2 * edge> sample{};
  size_t sum = 0;
  for (const Piece& piece : pieces) {
    const size_t head = std::min(piece.length, edge);
    const size_t tail = std::min(piece.length - head, edge);
    const iovec to{sample.data(), head + tail};
    const std::array<iovec, 2> from{{{piece.address, head}, {piece.address + piece.length - tail, tail}}};
    // Through the kernel, since registered pages need not be mapped any more.
    if (syscall(SYS_process_vm_readv, getpid(), &to, 1UL, from.data(), from.size(), 0UL) !=
        static_cast<long>(to.iov_len))
      return {};
    sum = sum * 31 + std::hash<std::string_view>()({sample.data(), to.iov_len});
  }
  return sum;
}

ibv_fork_status ibv_is_fork_initialized() {
  return Locked()->copies_on_fork ? REAL(ibv_is_fork_initialized)() : IBV_FORK_ENABLED;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned int access) {
  const stand_in::Control* gpus = Locked()->gpu_access == STRICT_VERBS_PEERMEM ? stand_in::find() : nullptr;
  const size_t offset = reinterpret_cast<uintptr_t>(addr) % getpagesize();
  if (const int fd = gpus != nullptr ? gpus->open_pages(reinterpret_cast<uintptr_t>(addr) - offset) : -1; fd >= 0) {
    ibv_mr* mr = pin_gpu(pd, fd, offset, length, iova, access);
    close(fd);
    return mr;
  }
  return pin(pd,
             std::make_shared<Region>(Region{static_cast<char*>(addr), iova, length, access, pinned_by(addr, length)}));
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  if (Locked()->gpu_access != STRICT_VERBS_DMABUF) return REAL(ibv_reg_dmabuf_mr)(pd, offset, length, iova, fd, access);
  if ((iova - offset) % getpagesize() == 0) return pin_gpu(pd, fd, offset, length, iova, access);
  violate(*Locked(), rule::dmabuf_address, "iova %#" PRIx64 " and offset %#" PRIx64 " differ within a page", iova,
          offset);
  errno = EINVAL;
  return nullptr;
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  Locked state;
  if (const auto* found = find(state->regions, {mr->pd, mr->lkey})) {
    const Region& region = **found;
    if (inherited(*state, region.born, "ibv_dereg_mr")) return EPERM;
    if (found->use_count() > 1) {
      for (auto& [qp, pair] : state->queue_pairs) {
        if (!may_touch(pair, region)) continue;
        violate(*state, rule::buffer_deregistered, "lkey %#x (%zu bytes) is in an unretired request of queue pair %u",
                mr->lkey, region.length, qp->qp_num);
        break;
      }
    }
    release_key(mr->rkey);
    state->pinned -= region.pinned;
    state->regions.erase({mr->pd, mr->lkey});
  }
  state.unlock();
  return REAL(ibv_dereg_mr)(mr);
}

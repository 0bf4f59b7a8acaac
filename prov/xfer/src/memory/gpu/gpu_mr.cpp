#include "memory/gpu/gpu_mr.hpp"

#include <fcntl.h>

#include <cinttypes>

namespace xfer {
namespace {

constexpr size_t kMostChecks = 256;  // of allocations, at a time

Range range_of(const Piece& piece) { return {piece.address(), piece.address() + piece.length}; }

}  // namespace

GpuMr::Dmabuf GpuMr::dmabuf_of(const Piece& piece) const {
  if (dmabuf_.file) return {Descriptor(fcntl(dmabuf_.file.get(), F_DUPFD_CLOEXEC, 0)), dmabuf_.start};
  // A registered one was exported at its registration if it could be, so that no transfer calls the driver.
  if (desc() != nullptr) return {};
  const Range pages = range_of(piece).whole_pages();
  return {gpu->export_dmabuf(pages), pages.start};
}

const IpcHandle* GpuMr::handle_of(const Piece& piece) {
  if (!holds(piece) || allocation_.kind != Allocation::Kind::kPlain) return nullptr;
  const std::lock_guard lock(exporting_);
  if (!std::exchange(has_exported_, true)) handle_ = gpu->export_handle(allocation_);
  return handle_ ? &*handle_ : nullptr;
}

WayToGpus way_to_gpus(const Nic& nic, GpuDriver& driver) {
  bool all_export = true;
  try {
    all_export = std::ranges::all_of(driver.list(), &GpuDetails::exports_dmabuf);
  } catch (const Error& cause) {
    XFER_DEBUG(FI_LOG_MR, "%s", cause.what());
  }
  if (all_export && nic.takes_dmabuf()) return WayToGpus::kDmabuf;
  return driver.has_peer_memory() ? WayToGpus::kPeerMemory : WayToGpus::kNone;
}

std::optional<Allocation> GpuMrs::classify(const Piece& piece) {
  const std::optional<Allocation> first = driver_.classify(piece.start);
  if (!first) return std::nullopt;
  for (std::optional<Allocation> part = first; piece.length > part->range.end - piece.address();) {
    const uintptr_t end = part->range.end;
    part = first->kind == Allocation::Kind::kMapped ? driver_.classify(pointer_at(end)) : std::nullopt;
    if (!part || part->gpu != first->gpu || part->kind != first->kind || part->range.end <= end) {
      throw Error(FI_EFAULT,
                  format("%zu bytes at %#" PRIxPTR " go beyond their GPU allocation, which ends at %#" PRIxPTR,
                         piece.length, piece.address(), end),
                  "check the length");
    }
  }
  return first;
}

GpuMr& GpuMrs::take(Shelf& shelf, Spares& spares, uintptr_t desc, const Allocation& allocation, Piece whole) {
  const auto spare = spares.extract(allocation.gpu);
  GpuMr& mr = spare ? *spare.mapped() : *shelf.emplace_back(std::make_unique<GpuMr>(desc, allocation.gpu));
  mr.allocation_ = allocation;
  mr.has_exported_ = false;
  whole.mr = &mr;
  mr.open(Buffer(whole));
  return mr;
}

GpuMr& GpuMrs::open(const Allocation& allocation, Piece whole, GpuMr::Dmabuf dmabuf) {
  GpuMr& mr = take(by_desc_, closed_, kFirstDesc + by_desc_.size(), allocation, whole);
  mr.dmabuf_ = std::move(dmabuf);
  return mr;
}

std::unique_ptr<Mr::Pinned> GpuMrs::close(GpuMr& mr) {
  closed_.emplace(mr.gpu, &mr);
  mr.dmabuf_ = {};
  return mr.close();
}

GpuMr& GpuMrs::unpinned(Gpu& gpu) {
  const std::lock_guard lock(mutex_);
  return unpinned_.try_emplace(&gpu, 0, &gpu).first->second;
}

// No operation can be using memory that has been freed, so nobody uses its Mr.
GpuMrs::Index::iterator GpuMrs::forget(Index::iterator place) {
  GpuMr& mr = *place->second;
  forgotten_.emplace(mr.gpu, &mr);
  mr.close();
  return allocations_.erase(place);
}

GpuMr* GpuMrs::locate(const Piece& piece) {
  const std::optional<Allocation> allocation = classify(piece);
  if (!allocation) return nullptr;
  if (allocation->kind != Allocation::Kind::kPlain) {
    allocation->gpu->order_copies(*allocation);
    return &unpinned(*allocation->gpu);
  }
  const Range range = allocation->range;
  const std::lock_guard lock(mutex_);
  auto place = allocations_.upper_bound(range.start);
  if (place != allocations_.end() && place->second->allocation_.id == allocation->id) return place->second;
  while (place != allocations_.end() && place->second->allocation_.range.overlaps(range)) place = forget(place);
  allocation->gpu->order_copies(*allocation);
  errands_.expect_chores();
  GpuMr& mr = take(undescribed_, forgotten_, 0, *allocation, {pointer_at(range.start), range.length()});
  return allocations_[range.end] = &mr;
}

bool GpuMrs::forget_freed() {
  std::vector<Allocation> due;
  {
    const std::lock_guard lock(mutex_);
    auto place = allocations_.upper_bound(checked_up_to_);
    for (; place != allocations_.end() && due.size() < kMostChecks; ++place) due.push_back(place->second->allocation_);
    checked_up_to_ = place != allocations_.end() ? due.back().range.end : 0;
  }
  for (const Allocation& known : due) {
    const std::optional<Allocation> found = driver_.classify(pointer_at(known.range.start));
    if (found && found->id == known.id) continue;
    const std::lock_guard lock(mutex_);
    const auto place = allocations_.find(known.range.end);
    if (place != allocations_.end() && place->second->allocation_.id == known.id) forget(place);
  }
  const std::lock_guard lock(mutex_);
  return !allocations_.empty();
}

}  // namespace xfer

// Mrs of GPU memory: those that the application registers, and one for each allocation that it uses with no desc.
#pragma once

#include <map>

#include "memory/gpu/errands.hpp"
#include "memory/mr.hpp"

namespace xfer {

// Its buffer is empty if the memory can only be staged.
class GpuMr final : public Mr {
 public:
  // A dmabuf, and the address of its first byte.
  struct Dmabuf {
    Descriptor file;
    uintptr_t start = 0;
  };

  using Mr::Mr;

  static GpuMr& of(const Piece& piece) { return static_cast<GpuMr&>(*piece.mr); }

  [[nodiscard]] const Allocation& allocation() const { return allocation_; }
  // One that covers the piece. Its file is empty if there can be none.
  [[nodiscard]] Dmabuf dmabuf_of(const Piece& piece) const;
  // Null unless the piece lies in an allocation that another process can open.
  const IpcHandle* handle_of(const Piece& piece);

  std::atomic<size_t> copies{0};  // that are under way

 private:
  friend class GpuMrs;

  Allocation allocation_;
  Dmabuf dmabuf_;
  std::mutex exporting_;
  bool has_exported_ = false;
  std::optional<IpcHandle> handle_;
};

// How a NIC would pin GPU memory. Until the application has started the driver, its GPUs are taken to export dmabufs.
enum class WayToGpus : uint8_t { kNone, kDmabuf, kPeerMemory };
WayToGpus way_to_gpus(const Nic& nic, GpuDriver& driver);

// Those of one domain. As in the MrTable, none is ever freed.
class GpuMrs {
 public:
  GpuMrs(GpuDriver& driver, Errands& errands) : driver_(driver), errands_(errands) {}

  // Empty for host memory. Throws an Error if the piece goes beyond the GPU memory in which it starts.
  std::optional<Allocation> classify(const Piece& piece);

  // These three are as for the MrTable, whose descs never lead here. `whole` is empty if it can only be staged.
  GpuMr& open(const Allocation& allocation, Piece whole, GpuMr::Dmabuf dmabuf);
  std::unique_ptr<Mr::Pinned> close(GpuMr& mr);
  static bool is_their_kind(const void* desc) { return reinterpret_cast<uintptr_t>(desc) >= kFirstDesc; }
  [[nodiscard]] GpuMr* at(const void* desc) const {
    const uintptr_t index = reinterpret_cast<uintptr_t>(desc) - kFirstDesc;
    return index < by_desc_.size() ? by_desc_[index].get() : nullptr;
  }

  // Any thread may call the rest.

  // For a piece with no desc. Null for host memory. An allocation is known by its id, since its address is used again.
  GpuMr* locate(const Piece& piece);
  // For memory of that GPU that is to be staged.
  GpuMr& unpinned(Gpu& gpu);
  // A pin keeps memory from being reused after the application has freed it. Returns whether any allocation is left.
  bool forget_freed();

 private:
  static constexpr uintptr_t kFirstDesc = uintptr_t{1} << 40;

  using Shelf = std::vector<std::unique_ptr<GpuMr>>;
  using Spares = std::multimap<Gpu*, GpuMr*>;
  using Index = std::map<uintptr_t, GpuMr*>;

  static GpuMr& take(Shelf& shelf, Spares& spares, uintptr_t desc, const Allocation& allocation, Piece whole);
  Index::iterator forget(Index::iterator place);

  GpuDriver& driver_;
  Errands& errands_;
  Shelf by_desc_;
  Spares closed_;

  std::mutex mutex_;  // for what follows
  Shelf undescribed_;
  Spares forgotten_;
  Index allocations_;  // by their ends
  std::map<Gpu*, GpuMr> unpinned_;
  uintptr_t checked_up_to_ = 0;
};

}  // namespace xfer

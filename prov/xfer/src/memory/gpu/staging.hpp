// Host memory through which a GPU's bytes pass where nothing else can reach them.
#pragma once

#include <list>

#include "base/clock.hpp"
#include "base/mapping.hpp"
#include "memory/gpu/errands.hpp"
#include "memory/mr.hpp"

namespace xfer {

inline constexpr size_t kStagingBlock = size_t{1} << 20;

// One for each domain. Any thread may call it. It grows, so taking a block never waits; only a copy may have to.
class Staging {
  struct Slab;

 public:
  class Block : public Mr {
   public:
    Block(Slab& slab, std::byte* start) : Mr(0), slab_(slab) { open(Buffer({start, kStagingBlock, this})); }

   private:
    friend Staging;
    Slab& slab_;
  };

  explicit Staging(Errands& errands) : errands_(errands) {}

  std::shared_ptr<Block> take();
  // Whether the GPU's driver can copy to and from the block without waiting. The first call begins to see to that, and
  // a later one throws an Error if it has failed.
  bool is_locked(const Block& block, Gpu& gpu);
  // Frees what a burst has left. Returns whether there may be more.
  bool shrink();

 private:
  static constexpr size_t kBlocksInSlab = 32;

  struct Slab {
    Slab();
    Slab(const Slab&) = delete;
    Slab& operator=(const Slab&) = delete;
    ~Slab();

    Mapping pages{kBlocksInSlab * kStagingBlock};
    std::list<Block> blocks;
    std::vector<Block*> spare;
    Time last_used{};
    std::atomic<Gpu*> locked_by{nullptr};
    bool is_locking = false;
    std::optional<Error> failure;
  };

  void lock(Slab& slab, Gpu& gpu);

  Errands& errands_;
  std::mutex mutex_;
  std::list<Slab> slabs_;
};

// Some bytes of a block.
struct Staged {
  [[nodiscard]] Staged from(size_t offset, size_t most) const { return {piece.from(offset, most), block}; }

  Piece piece;
  std::shared_ptr<Staging::Block> block;
};

}  // namespace xfer

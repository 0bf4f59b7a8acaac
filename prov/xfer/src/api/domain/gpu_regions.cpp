#include "api/domain/gpu_regions.hpp"

namespace xfer {

std::unique_ptr<GpuRegion> GpuRegion::open(Domain& domain, Buffer& buffer, bool is_allocated, GpuMr::Dmabuf dmabuf) {
  if (!domain.gpus || buffer.length() == 0) return nullptr;
  GpuMrs& mrs = domain.gpus->mrs;
  const std::optional<Allocation> first = mrs.classify(buffer.front());
  for (const Piece& piece : buffer.pieces().subspan(1)) {
    const std::optional<Allocation> other = mrs.classify(piece);
    require(other && first ? other->gpu == first->gpu : !other && !first, FI_EINVAL,
            "fi_mr_regv: a region must be all host memory, or all on one GPU");
    if (other) other->gpu->order_copies(*other);
  }
  if (!first) return nullptr;
  first->gpu->order_copies(*first);

  const bool is_whole = is_allocated && buffer.pieces().size() == 1 && first->kind != Allocation::Kind::kManaged;
  if (is_whole && !dmabuf.file && !domain.nics.usable().empty()) {
    const Range pages = Range{buffer.front().address(), buffer.front().address() + buffer.length()}.whole_pages();
    dmabuf = {first->gpu->export_dmabuf(pages), pages.start};
  }
  const Workers::LockAll all(domain.workers);
  auto region =
      std::make_unique<GpuRegion>(domain, mrs.open(*first, is_whole ? buffer.front() : Piece{}, std::move(dmabuf)));
  Buffer marked(Piece{});
  for (const Piece& piece : buffer.pieces()) marked.append({piece.start, piece.length, &region->mr});
  buffer = marked;
  return region;
}

GpuRegion::~GpuRegion() {
  guarded([&] {
    std::unique_ptr<Mr::Pinned> pins;  // which go after the locks
    const Workers::LockAll all(domain_.workers);
    pins = domain_.gpus->mrs.close(mr);
    return 0;
  });
}

// Nobody else need be polling.
void GpuRegion::await_copies() {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(20))) {
    const Workers::LockAll all(domain_.workers);
    if (mr.copies == 0) return;
    all.for_each_engine([](Engine* engine) { engine->copier()->poll(); });
  }
}

}  // namespace xfer

#include "proto/gpu_paths.hpp"

namespace xfer {
namespace {

using Start = Connection::Start;

// Staging memory for one peer. Sinks always drain, and so do the sources that are in use. Those that are fetched ahead
// may wait for their turn, so they get only a part, and no two peers can wait for each other's.
constexpr size_t kChunksAhead = 4;
constexpr size_t kMostAhead = 8 * kStagingBlock;
constexpr size_t kMostSources = 24 * kStagingBlock;
constexpr size_t kMostSinks = 8 * kStagingBlock;

constexpr size_t kMostHandles = 64;

}  // namespace

void GpuWork::Delete::operator()(GpuWork* work) const { delete work; }

GpuWork& GpuWork::of(Pointer& work) {
  if (!work) work.reset(new GpuWork);
  return *work;
}

GpuPaths::~GpuPaths() {
  if (holdings_) holdings_->starved = nullptr;
}

GpuPaths::Holdings& GpuPaths::holdings() {
  if (!holdings_) holdings_ = std::make_shared<Holdings>();
  return *holdings_;
}

std::shared_ptr<Chunk> GpuPaths::make_chunk(size_t Holdings::*kind, size_t length) {
  holdings().*kind += length;
  return {new Chunk, [holdings = holdings_, kind, length](Chunk* chunk) {
            delete chunk;
            (*holdings).*kind -= length;
            if (GpuPaths* paths = std::exchange(holdings->starved, nullptr))
              paths->then(nullptr, [paths](const Error*) { paths->session_.pump(); });
          }};
}

void GpuPaths::drop_before(GpuWork& work, size_t offset) {
  std::erase_if(work.ahead, [&](const auto& chunk) { return chunk->end() <= offset; });
  if (!work.ahead.empty() && work.ahead.front()->offset > offset) work.ahead.clear();
}

Piece GpuPaths::fetch(GpuWork& work, const Buffer& buffer, size_t offset, size_t end) {
  drop_before(work, offset);
  std::vector<std::shared_ptr<Chunk>>& ahead = work.ahead;
  for (size_t next = ahead.empty() ? offset : ahead.back()->end();
       next < end && ahead.size() < kChunksAhead && holdings().sources < (ahead.empty() ? kMostSources : kMostAhead);
       next = ahead.back()->end()) {
    const size_t length = std::min(end - next, kStagingBlock);
    std::shared_ptr<Chunk> chunk = make_chunk(&Holdings::sources, length);
    chunk->offset = next;
    gather(buffer, length, chunk, [this](const Error*) { session_.pump(); });
    ahead.push_back(std::move(chunk));
  }
  if (ahead.empty()) holdings().starved = this;
  if (ahead.empty() || !ahead.front()->fetched.has_come) return {};
  const Chunk& chunk = *ahead.front();
  if (!chunk.fetched.failure) return chunk.staged.piece.from(offset - chunk.offset, end - offset);
  work.failure = chunk.fetched.failure->after("GPU memory could not be read");
  return {};
}

void GpuPaths::write(const void* owner, const Buffer& buffer, size_t offset, Bytes bytes) {
  while (!bytes.empty() && offset < buffer.length()) {
    const Piece piece = buffer.piece_at(offset, bytes.size());
    is_on_gpu(piece) ? upload(owner, piece, bytes) : copy_payload(piece.start, bytes.data(), piece.length);
    bytes = bytes.subspan(piece.length);
    offset += piece.length;
  }
}

Start GpuPaths::start_directly(Transfer& transfer, const Places& places, bool spreads) {
  Nic* nic = session_.connection().nic;
  if (Piece probe = transfer.local; nic == nullptr || nic->range_of(probe, kLocalRead) == nullptr)
    return Start::kRefused;
  const Start started = session_.start(transfer, places, spreads);
  if (started == Start::kRefused) transfer.timed = transfer.on_lane = false;
  return started;
}

Start GpuPaths::start_read(const void* owner, Transfer& transfer, const Places& places, bool spreads) {
  if (const Start started = start_directly(transfer, places, spreads); started != Start::kRefused) return started;
  if (holdings().sinks >= kMostSinks) {
    holdings().starved = this;
    return Start::kBusy;
  }
  const size_t length = std::min(transfer.local.length, kStagingBlock);
  std::shared_ptr<Chunk> chunk = make_chunk(&Holdings::sinks, length);
  chunk->staged = stage(length);
  return start_proxy(proxies_.emplace_front(*this, transfer, owner, chunk), chunk->staged.piece, places);
}

Start GpuPaths::start_write(Transfer& transfer, const Piece& fetched, const GpuWork& work, const Places& places) {
  return start_proxy(proxies_.emplace_front(*this, transfer, nullptr, work.ahead.front()),
                     fetched.from(0, transfer.local.length), places);
}

// One rail is as fast as a GPU's own bus.
Start GpuPaths::start_proxy(Proxy& proxy, const Piece& host, const Places& places) {
  Transfer& original = proxy.original;
  proxy.place = proxies_.begin();
  proxy.local = proxy.whole = host;
  proxy.write = original.write;
  proxy.until_visible = original.until_visible;
  proxy.watched = original.watched;
  const Start started = session_.start(proxy, places, false);
  original.local.length = proxy.local.length;
  if (started != Start::kStarted) retire(proxy, started == Start::kFinished);
  return started;
}

void GpuPaths::retire(Proxy& proxy, bool has_moved) {
  if (has_moved && !proxy.write && !session_.context().is_closing()) {
    upload(proxy.owner, proxy.original.local, proxy.chunk->staged.from(0, proxy.local.length));
    then(nullptr, [chunk = proxy.chunk](const Error*) {});
  }
  proxies_.erase(proxy.place);
}

void GpuPaths::Proxy::on_end(Outcome outcome) {
  Transfer& ended = original;
  if (watched && outcome == Outcome::kDone) ended.changes = changes;
  paths.retire(*this, outcome == Outcome::kDone);
  ended.on_end(outcome);
}

void GpuPaths::flush(const void* owner, const Piece& where) {
  if (!copier().options.copies_by_nic()) return CopyQueue::flush(owner, where, nullptr);
  for (Nic* nic : session_.nics()) {
    if (nic->has_loopback()) CopyQueue::flush(owner, where, nic);
  }
}

void GpuPaths::land(const void* owner, const Buffer& buffer, Done done) {
  for (const Piece& piece : buffer.pieces()) {
    if (is_on_gpu(piece) && piece.mr->gpu->needs_flush && piece.mr->is_pinned() && !session_.is_lossless())
      flush(owner, piece);
  }
  then(owner, std::move(done));
}

bool GpuPaths::has_handle(const Piece& piece) const {
  return session_.is_lossless() && session_.has_feature(wire::kOpensHandles) && copier().options.uses_handles() &&
         !are_handles_refused_ && GpuMr::of(piece).handle_of(piece) != nullptr;
}

std::optional<wire::Extent> GpuPaths::share(const Piece& piece) {
  GpuMr& mr = GpuMr::of(piece);
  const Allocation& allocation = mr.allocation();
  const SharedAllocation shared{SharedAllocation::own_process(), allocation.id, allocation.range.start,
                                allocation.range.length(), *mr.handle_of(piece)};
  if (!session_.try_send(wire::kHandle, 0, sizeof shared, [&](std::byte* body) { store(body, shared); }))
    return std::nullopt;
  return wire::Extent{piece.address(), wire::kByHandle | allocation.id, piece.length};
}

void GpuPaths::on_handle(const SharedAllocation& shared) {
  wire::require(session_.is_lossless() && (session_.context().features() & wire::kOpensHandles) != 0,
                "it sent a handle of GPU memory that was not wanted");
  std::erase_if(handles_, [&](const SharedAllocation& known) { return known.id == shared.id; });
  if (handles_.size() == kMostHandles) handles_.erase(handles_.begin());
  handles_.push_back(shared);
}

bool GpuPaths::opens_handles() const {
  return session_.is_lossless() && copier().options.uses_handles() && !do_handles_fail_;
}

bool GpuPaths::copy_shared(const void* owner, const Piece& local, uint64_t address, uint64_t key, bool is_outward) {
  const auto shared = std::ranges::find(handles_, key & ~wire::kByHandle, &SharedAllocation::id);
  if (shared == handles_.end() || !is_on_gpu(local) || !opens_handles()) return false;
  const uint64_t offset = address - shared->start;
  if (offset > shared->length || local.length > shared->length - offset) return false;
  exchange(owner, local, copier().memory.imports.open(*shared, *local.mr->gpu), address, is_outward);
  return true;
}

bool GpuPaths::has_shared_copy_held(const Error* failure) {
  if (failure == nullptr) return session_.is_open() && !session_.connection().has_peer_closed();
  XFER_FALLBACK(FI_LOG_EP_DATA, "no IPC, so GPU memory is staged between processes: %s", failure->what());
  do_handles_fail_ = true;
  return false;
}

void GpuPaths::expose(uint64_t key, const Piece& region) {
  if (region.mr->gpu->needs_flush) exposed_[region.mr->gpu].insert_or_assign(key, region);
}

void GpuPaths::withdraw(uint64_t key) {
  for (auto& [gpu, regions] : exposed_) regions.erase(key);
  std::erase_if(exposed_, [](const auto& entry) { return entry.second.empty(); });
}

void GpuPaths::flush_exposed() {
  for (const auto& [gpu, regions] : exposed_) flush(this, regions.begin()->second);
}

void GpuPaths::on_ended() {
  if (!has_copies()) forget_failures();
  handles_ = {};
  do_handles_fail_ = are_handles_refused_ = false;
  exposed_.clear();
}

}  // namespace xfer

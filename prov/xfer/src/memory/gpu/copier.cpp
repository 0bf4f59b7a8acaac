#include "memory/gpu/copier.hpp"

namespace xfer {

void CopyQueue::on_fault() { XFER_WARN(FI_LOG_EP_DATA, "%s", current_error().what()); }

CopyQueue::Step& CopyQueue::add(Step::Kind kind, const void* owner, const Piece& on_gpu) {
  Step& step = steps_.emplace_back();
  step.kind = kind;
  step.owner = owner;
  step.on_gpu = on_gpu;
  if (on_gpu.mr != nullptr) {
    step.user.reset(&GpuMr::of(on_gpu));
    ++step.user->copies;
  }
  if (waiting_++ == 0) next_ = std::prev(steps_.end());
  if (!linked() && !copier_->has_stopped_) {
    copier_->busy_.push_back(*this);
    copier_->on_work();
  }
  return step;
}

void CopyQueue::download(const void* owner, const Staged& to, const Piece& from) {
  add(Step::Kind::kDownload, owner, from).staged = to;
  begin_steps();
}

void CopyQueue::upload(const void* owner, const Piece& to, const Staged& from) {
  add(Step::Kind::kUpload, owner, to).staged = from;
  begin_steps();
}

void CopyQueue::upload(const void* owner, const Piece& to, Bytes bytes) {
  for (size_t done = 0; done != to.length;) {
    const Piece part = to.from(done, kStagingBlock);
    Step* last = waiting_ != 0 ? &steps_.back() : nullptr;
    if (last != nullptr && last->kind == Step::Kind::kUpload && last->owner == owner && last->on_gpu.mr == part.mr &&
        last->on_gpu.address() + last->on_gpu.length == part.address() && copier_->extend(last->staged, part.length)) {
      last->on_gpu.length += part.length;
    } else {
      begin_steps();
      Staged staged = copier_->stage(part.length);
      last = &add(Step::Kind::kUpload, owner, part);
      last->staged = std::move(staged);
    }
    const Piece& room = last->staged.piece;
    copy_payload(room.start + room.length - part.length, bytes.data() + done, part.length);
    done += part.length;
  }
}

void CopyQueue::exchange(const void* owner, const Piece& local, std::shared_ptr<const Import> import, uintptr_t address,
                         bool is_outward) {
  Step& step = add(is_outward ? Step::Kind::kExport : Step::Kind::kImport, owner, local);
  step.import = std::move(import);
  step.address = address;
  begin_steps();
}

void CopyQueue::flush(const void* owner, const Piece& where, Nic* through) {
  add(Step::Kind::kFlush, owner, where).nic = through;
}

void CopyQueue::gather(const Buffer& buffer, size_t length, const std::shared_ptr<Chunk>& chunk, Done done) {
  chunk->staged = copier_->stage(length);
  for (size_t filled = 0; filled != length;) {
    const Piece piece = buffer.piece_at(chunk->offset + filled, length - filled);
    const Staged part = chunk->staged.from(filled, piece.length);
    is_on_gpu(piece) ? download(chunk.get(), part, piece) : copy_payload(part.piece.start, piece.start, piece.length);
    filled += piece.length;
  }
  then(chunk.get(), [chunk, done = std::move(done)](const Error* failure) {
    chunk->fetched.has_come = true;
    if (failure != nullptr) chunk->fetched.failure = *failure;
    if (done) done(failure);
  });
}

void CopyQueue::then(const void* owner, Done done, const Turns::Turn* turn) {
  Step& step = add(Step::Kind::kThen, owner);
  step.done = std::move(done);
  step.turn = turn;
  begin_steps();
}

void CopyQueue::begin_steps() {
  for (; waiting_ != 0 && !copier_->has_stopped_; --waiting_, ++next_) {
    try {
      if (!begin(*next_)) return;
    } catch (...) {
      next_->end = {true, current_error()};
    }
  }
}

// False if it has to wait.
bool CopyQueue::begin(Step& step) {
  using Kind = Step::Kind;
  if (step.kind == Kind::kThen) return step.end.has_come = step.turn == nullptr || step.turn->has_come();
  Gpu& gpu = *step.on_gpu.mr->gpu;
  const bool by_nic = copier_->options.copies_by_nic();
  if (step.kind == Kind::kFlush) {
    copier_->stream_of(gpu, by_nic ? step.nic : nullptr).flush(step.on_gpu, step.end);
    return true;
  }
  Piece other = step.staged.piece;
  Nic* nic = nullptr;
  if (step.import) {
    other = {step.import->translate(step.address), step.on_gpu.length};
    if (other.start == nullptr) return false;
  } else if (by_nic) {
    nic = &copier_->nearest_nic(gpu);
  } else if (!copier_->memory.staging.is_locked(*step.staged.block, gpu)) {
    return false;
  }
  const bool is_inward = step.kind == Kind::kUpload || step.kind == Kind::kImport;
  copier_->stream_of(gpu, nic).copy(is_inward ? step.on_gpu : other, is_inward ? other : step.on_gpu, step.end);
  (step.import ? copier_->counts_.gpu_ipc_bytes : copier_->counts_.gpu_staged_bytes) += other.length;
  return true;
}

// Returns whether any has ended.
bool CopyQueue::end_steps() {
  bool any = false;
  while (!steps_.empty() && steps_.front().end.has_come) {
    any = true;
    Step& step = steps_.front();  // which stays while its `done` runs, so that the queue does not seem idle
    if (step.done) {
      const auto kept = failures_.extract(step.owner);
      try {
        step.done(kept ? &kept.mapped() : nullptr);
      } catch (...) {
        on_fault();
      }
    } else if (step.end.failure) {
      failures_.try_emplace(step.owner, *step.end.failure);
    }
    steps_.pop_front();
  }
  return any;
}

Staged Copier::stage(size_t length) {
  constexpr size_t kAlignment = 64;
  // A block that nobody else holds is used again from its start.
  used_ = block_.use_count() == 1 ? 0 : round_up(used_, kAlignment);
  if (!block_ || length > kStagingBlock - used_) {
    block_ = memory.staging.take();
    used_ = 0;
  }
  return {block_->buffer().front().from(std::exchange(used_, used_ + length), length), block_};
}

bool Copier::extend(Staged& staged, size_t length) {
  if (staged.block != block_ || staged.piece.start + staged.piece.length != block_->buffer().front().start + used_ ||
      length > kStagingBlock - used_)
    return false;
  staged.piece.length += length;
  used_ += length;
  return true;
}

// With no NIC it is the driver's.
Stream& Copier::stream_of(Gpu& gpu, Nic* nic) {
  if (const auto found = streams_.find({&gpu, nic}); found != streams_.end()) return *found->second;
  return *streams_.emplace(std::pair(&gpu, nic), nic != nullptr ? nic->open_loopback() : gpu.open_stream())
              .first->second;
}

Nic& Copier::nearest_nic(const Gpu& gpu) {
  if (const auto found = nearest_.find(&gpu); found != nearest_.end()) return *found->second;
  std::vector<Nic*> nics = memory.nics();
  std::erase_if(nics, [](const Nic* nic) { return !nic->has_loopback(); });
  if (nics.empty()) throw Error(FI_ENODEV, "no NIC is left to copy GPU memory", "run xfer-info on this host");
  return *(nearest_[&gpu] = std::ranges::max(nics, {}, [&](Nic* nic) { return nic->place.nearness_to(gpu.place); }));
}

bool Copier::poll() {
  for (CopyQueue& queue : busy_) queue.begin_steps();
  std::erase_if(streams_, [&](const auto& entry) {
    if (entry.second->poll()) return false;
    nearest_.clear();  // its NIC may have gone
    return true;
  });
  bool any = false;
  for (CopyQueue& queue : busy_) {
    any |= queue.end_steps();
    if (queue.has_copies()) continue;
    List<CopyQueue>::remove(queue);
    queue.on_idle();
  }
  return any;
}

void Copier::stop() {
  has_stopped_ = true;
  streams_.clear();
  while (!busy_.empty()) busy_.pop_front();
}

}  // namespace xfer

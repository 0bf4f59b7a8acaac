#include "link/tcp/soft_nic.hpp"

namespace xfer::tcp {

void Exposure::release() {
  {
    const std::lock_guard lock(mutex_);
    stands_ = false;
  }
  const std::lock_guard lock(nic_.mutex_);
  nic_.exposures_.erase(uint64_t{key_});  // which may destroy this
}

// A key has 56 random bits, so none is ever used again. Addresses count from the start of the range.
std::optional<RemoteMr> SoftNic::pin(Piece piece, unsigned access, bool /*unique*/) {
  if (is_on_gpu(piece)) return std::nullopt;
  const std::lock_guard lock(mutex_);
  uint64_t key = 0;
  do {
    key = uint64_t{number} << kNicShift | random_() >> (64 - kNicShift);
  } while (exposures_.contains(key));
  Exposure& exposure = *exposures_.emplace(key, std::make_shared<Exposure>(*this, key, piece, access)).first->second;
  return RemoteMr{0, key, piece.length, {exposure, {}}};
}

std::optional<Payload> SoftNic::find(const Span& span, Access access) {
  const std::lock_guard lock(mutex_);
  const auto found = exposures_.find(span.key);
  if (found == exposures_.end() || (found->second->access_ & access) == 0) return std::nullopt;
  const Piece& whole = found->second->piece_;
  if (span.offset > whole.length || span.length > whole.length - span.offset) return std::nullopt;
  return Payload{{whole.start + span.offset, span.length}, found->second};
}

}  // namespace xfer::tcp

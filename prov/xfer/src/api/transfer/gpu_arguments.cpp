// Which buffers of a call are GPU memory.
#include "api/transfer/arguments.hpp"

namespace xfer {
namespace {

[[gnu::noinline]] Piece ask_driver(const Endpoint& endpoint, Piece piece, const Piece& as_host) {
  require(endpoint.gpu_options().may_call_driver, FI_EINVAL,
          "a buffer is not within the region of its desc, or that is managed memory, and CUDA may not be asked");
  piece.mr = endpoint.gpu_mrs->locate(piece);
  return piece.mr != nullptr ? piece : as_host;
}

}  // namespace

Piece locate(const Endpoint& endpoint, const void* start, size_t length, void* const* desc) {
  const void* given = desc != nullptr && length != 0 ? *desc : nullptr;
  Piece piece{static_cast<std::byte*>(const_cast<void*>(start)), length, endpoint.gpu_mrs->at(given)};
  if (piece.mr == nullptr || !piece.mr->holds(piece)) [[unlikely]] {
    const Piece as_host = host_piece_of(endpoint, start, length, desc);
    const Mr* host_mr = endpoint.domain->mrs.at(given);
    if (length == 0 || is_host_desc(endpoint, given) || (host_mr != nullptr && host_mr->holds(piece))) return as_host;
    piece = ask_driver(endpoint, piece, as_host);
  }
  if (endpoint.gpu_options().only_stages() && is_on_gpu(piece)) [[unlikely]]
    piece.mr = &endpoint.gpu_mrs->unpinned(*piece.mr->gpu);
  return piece;
}

HostCopy::HostCopy(Endpoint& endpoint, const Vector& vector) {
  {
    const Locked worker(endpoint.worker);
    buffer = buffer_of(endpoint, vector);
    if (!is_on_gpu(buffer)) return;
    require(buffer.length() <= kInjectSize, FI_EMSGSIZE, "an injected buffer is longer than inject_size");
    chunk_ = std::make_shared<Chunk>();
    endpoint.engine->copier()->own_queue.gather(buffer, buffer.length(), chunk_);
  }
  constexpr Duration kLongestSpin = std::chrono::microseconds(200);
  for (const Time began = now();;) {
    {
      const Locked worker(endpoint.worker);
      endpoint.engine->copier()->poll();
      if (chunk_->fetched.has_come) break;
    }
    if (now() - began > kLongestSpin) std::this_thread::sleep_for(kLongestSpin / 4);
  }
  if (chunk_->fetched.failure) throw chunk_->fetched.failure->after("GPU memory could not be read");
  buffer.assign({chunk_->staged.piece.start, chunk_->staged.piece.length});
}

}  // namespace xfer

#include "sim/messages.hpp"

#include <rdma/fi_tagged.h>

namespace xfer::sim {
namespace {

ssize_t inject(fid_ep* endpoint, fi_addr_t to, const SendOptions& options, const void* start, uint64_t data) {
  const size_t length = options.length;
  if (options.tagged) {
    return options.has_data ? fi_tinjectdata(endpoint, start, length, data, to, options.tag)
                            : fi_tinject(endpoint, start, length, to, options.tag);
  }
  return options.has_data ? fi_injectdata(endpoint, start, length, data, to) : fi_inject(endpoint, start, length, to);
}

ssize_t send_buffer(fid_ep* endpoint, fi_addr_t to, const SendOptions& options, Memory& memory, uint64_t data,
                    void* context) {
  const auto [start, length] = memory.pieces().front();
  void* descriptor = memory.first_descriptor();
  if (options.tagged) {
    return options.has_data ? fi_tsenddata(endpoint, start, length, descriptor, data, to, options.tag, context)
                            : fi_tsend(endpoint, start, length, descriptor, to, options.tag, context);
  }
  return options.has_data ? fi_senddata(endpoint, start, length, descriptor, data, to, context)
                          : fi_send(endpoint, start, length, descriptor, to, context);
}

}  // namespace

Bytes payload_of(uint64_t number, size_t length) {
  constexpr size_t kStarts = 65521;
  static const std::vector<std::byte> noise = [] {
    Dice dice(0);
    std::vector<std::byte> bytes(size_t{1} << 20);
    for (size_t offset = 0; offset < bytes.size(); offset += 8) store(&bytes[offset], dice.any());
    return bytes;
  }();
  SIM_CHECK(length <= noise.size() - kStarts);
  return {&noise[number * 977 % kStarts], length};
}

ssize_t post_send(Dice& dice, fid_ep* endpoint, fi_addr_t to, const SendOptions& options, Memory& memory, uint64_t data,
                  void* context) {
  const iovec* pieces = memory.pieces().data();
  const size_t count = options.pieces;
  const bool is_plain = !options.inject && options.level == Level::kTransmit;
  const bool is_plain_inject = !options.report && options.level == Level::kInject && !options.needs_context;
  if (is_plain_inject && count == 1 && dice.chance(70)) return inject(endpoint, to, options, pieces->iov_base, data);
  if (is_plain && count == 1 && dice.chance(60)) return send_buffer(endpoint, to, options, memory, data, context);
  if (is_plain && !options.has_data && dice.chance(50)) {
    return options.tagged ? fi_tsendv(endpoint, pieces, memory.descriptors(), count, to, options.tag, context)
                          : fi_sendv(endpoint, pieces, memory.descriptors(), count, to, context);
  }
  const uint64_t flags = static_cast<uint64_t>(options.level) | (options.inject ? FI_INJECT : 0) |
                         (options.report ? FI_COMPLETION : 0) | (options.has_data ? FI_REMOTE_CQ_DATA : 0) |
                         (dice.chance(30) ? FI_MORE : 0);
  if (options.tagged) {
    const fi_msg_tagged message{pieces, memory.descriptors(), count, to, options.tag, 0, context, data};
    return fi_tsendmsg(endpoint, &message, flags);
  }
  const fi_msg message{pieces, memory.descriptors(), count, to, context, data};
  return fi_sendmsg(endpoint, &message, flags);
}

ssize_t post_receive(Dice& dice, fid_ep* endpoint, fi_addr_t from, const ReceiveOptions& options, Memory& memory,
                     void* context, uint64_t flags) {
  const iovec* pieces = memory.pieces().data();
  const size_t count = memory.pieces().size();
  if (options.multi) flags |= FI_MULTI_RECV;
  if (flags == 0 && count == 1 && dice.chance(60)) {
    const auto [start, length] = *pieces;
    void* descriptor = memory.first_descriptor();
    return options.tagged ? fi_trecv(endpoint, start, length, descriptor, from, options.tag, options.ignore, context)
                          : fi_recv(endpoint, start, length, descriptor, from, context);
  }
  void** descriptors = memory.descriptors();
  if (flags == 0 && dice.chance(50)) {
    return options.tagged ? fi_trecvv(endpoint, pieces, descriptors, count, from, options.tag, options.ignore, context)
                          : fi_recvv(endpoint, pieces, descriptors, count, from, context);
  }
  if (options.tagged) {
    const fi_msg_tagged message{pieces, descriptors, count, from, options.tag, options.ignore, context, 0};
    return fi_trecvmsg(endpoint, &message, flags);
  }
  const fi_msg message{pieces, descriptors, count, from, context, 0};
  return fi_recvmsg(endpoint, &message, flags);
}

}  // namespace xfer::sim

#include "api/endpoint/relay.hpp"

#include <numeric>

#include "api/endpoint/control.hpp"
#include "api/transfer/arguments.hpp"

namespace xfer {
namespace {

struct Alias : Front {
  explicit Alias(Endpoint& of) : Front(of), transmit_flags(of.transmit.flags), receive_flags(of.receive.flags) {}

  void set_default_flags(uint64_t flags) {
    ((flags & FI_TRANSMIT) != 0 ? transmit_flags : receive_flags) = endpoint->check_default_flags(flags);
  }

  uint64_t transmit_flags;
  uint64_t receive_flags;
};

const Alias* alias_at(fid_ep* handle) {
  return handle->fid.ops->close == close_object<Alias> ? static_cast<Alias*>(handle) : nullptr;
}

uint64_t transmit_flags(fid_ep* handle) {
  const Alias* alias = alias_at(handle);
  return alias != nullptr ? alias->transmit_flags : endpoint_of(handle).transmit.flags;
}

uint64_t receive_flags(fid_ep* handle) {
  const Alias* alias = alias_at(handle);
  return alias != nullptr ? alias->receive_flags : endpoint_of(handle).receive.flags;
}

Destination destination_of(fid_ep* handle) {
  Endpoint& endpoint = endpoint_behind(&handle->fid);
  guarded([&] {
    endpoint.catch_up_with_addresses();
    return 0;
  });
  const OpTables& ops = endpoint.direct_ops();
  return {&endpoint, &ops.msg, &ops.tagged, &ops.rma, &ops.atomic};
}

iovec piece_at(const void* start, size_t length) { return {const_cast<void*>(start), length}; }

// What a vector covers, as far as it is one. The call that gets it refuses any other.
template <typename Piece>
size_t total(const Piece* pieces, size_t count, size_t Piece::*amount) {
  if (pieces == nullptr || count > kIovLimit) return 0;
  return std::accumulate(pieces, pieces + count, size_t{0},
                         [&](size_t sum, const Piece& each) { return sum + each.*amount; });
}

// The two tables of messages differ only in the arguments for a tag, of which `Tag` is one or none.
template <auto Table, typename Message, typename... Tag>
struct Messages {
  // A datagram is copied, and is then complete.
  static ssize_t sendmsg(fid_ep* ep, const Message* message, uint64_t flags) {
    const Destination to = destination_of(ep);
    if (endpoint_of(to.handle).is_datagram()) flags = (flags & ~kCompletionLevels) | FI_INJECT | FI_INJECT_COMPLETE;
    return (to.*Table)->sendmsg(to.handle, message, flags);
  }

  static ssize_t sendv(fid_ep* ep, const iovec* pieces, void** descs, size_t count, fi_addr_t to, Tag... tag,
                       void* context) {
    const Message message{pieces, descs, count, to, tag..., Tag{}..., context, 0};
    return sendmsg(ep, &message, transmit_flags(ep));
  }

  static ssize_t send(fid_ep* ep, const void* start, size_t length, void* desc, fi_addr_t to, Tag... tag,
                      void* context) {
    const iovec piece = piece_at(start, length);
    return sendv(ep, &piece, &desc, 1, to, tag..., context);
  }

  static ssize_t senddata(fid_ep* ep, const void* start, size_t length, void* desc, uint64_t data, fi_addr_t to,
                          Tag... tag, void* context) {
    const iovec piece = piece_at(start, length);
    const Message message{&piece, &desc, 1, to, tag..., Tag{}..., context, data};
    return sendmsg(ep, &message, transmit_flags(ep) | FI_REMOTE_CQ_DATA);
  }

  static ssize_t recvv(fid_ep* ep, const iovec* pieces, void** descs, size_t count, fi_addr_t from, Tag... tag,
                       Tag... ignore, void* context) {
    const Destination to = destination_of(ep);
    const Message message{pieces, descs, count, from, tag..., ignore..., context, 0};
    return (to.*Table)->recvmsg(to.handle, &message, receive_flags(ep) & ~(sizeof...(Tag) != 0 ? FI_MULTI_RECV : 0));
  }

  static ssize_t recv(fid_ep* ep, void* start, size_t length, void* desc, fi_addr_t from, Tag... tag, Tag... ignore,
                      void* context) {
    const iovec piece = piece_at(start, endpoint_behind(&ep->fid).room_of(start, length));
    return recvv(ep, &piece, &desc, 1, from, tag..., ignore..., context);
  }

  static void put_into(auto& table) {
    table = {table.size, recv, recvv, table.recvmsg, send, sendv, sendmsg, table.inject, senddata, table.injectdata};
  }
};

// `Call` is fi_readmsg or fi_writemsg.
template <auto Call>
ssize_t transfer(fid_ep* ep, const iovec* pieces, void** descs, size_t count, fi_addr_t to, uint64_t address,
                 uint64_t key, void* context) {
  const fi_rma_iov remote{address, total(pieces, count, &iovec::iov_len), key};
  const fi_msg_rma message{pieces, descs, count, to, &remote, 1, context, 0};
  return Call(ep, &message, transmit_flags(ep));
}

template <auto Call, typename Pointer>
ssize_t transfer_one(fid_ep* ep, Pointer start, size_t length, void* desc, fi_addr_t to, uint64_t address, uint64_t key,
                     void* context) {
  const iovec piece = piece_at(start, length);
  return transfer<Call>(ep, &piece, &desc, 1, to, address, key, context);
}

ssize_t write_data(fid_ep* ep, const void* start, size_t length, void* desc, uint64_t data, fi_addr_t to,
                   uint64_t address, uint64_t key, void* context) {
  const iovec piece = piece_at(start, length);
  const fi_rma_iov remote{address, length, key};
  const fi_msg_rma message{&piece, &desc, 1, to, &remote, 1, context, data};
  return fi_writemsg(ep, &message, transmit_flags(ep) | FI_REMOTE_CQ_DATA);
}

ssize_t plain_atomic(fid_ep* ep, const fi_ioc* operands, void** descs, size_t count, fi_addr_t to, uint64_t address,
                     uint64_t key, fi_datatype datatype, fi_op operation, void* context) {
  const fi_rma_ioc remote{address, total(operands, count, &fi_ioc::count), key};
  const fi_msg_atomic message{operands, descs, count, to, &remote, 1, datatype, operation, context, 0};
  return fi_atomicmsg(ep, &message, transmit_flags(ep));
}

ssize_t fetch_atomic(fid_ep* ep, const fi_ioc* operands, void** descs, size_t count, fi_ioc* results,
                     void** result_descs, size_t result_count, fi_addr_t to, uint64_t address, uint64_t key,
                     fi_datatype datatype, fi_op operation, void* context) {
  const fi_rma_ioc remote{address, total(results, result_count, &fi_ioc::count), key};
  const fi_msg_atomic message{operands, descs, count, to, &remote, 1, datatype, operation, context, 0};
  return fi_fetch_atomicmsg(ep, &message, results, result_descs, result_count, transmit_flags(ep));
}

ssize_t compare_atomic(fid_ep* ep, const fi_ioc* operands, void** descs, size_t count, const fi_ioc* compared,
                       void** compared_descs, size_t compared_count, fi_ioc* results, void** result_descs,
                       size_t result_count, fi_addr_t to, uint64_t address, uint64_t key, fi_datatype datatype,
                       fi_op operation, void* context) {
  const fi_rma_ioc remote{address, total(results, result_count, &fi_ioc::count), key};
  const fi_msg_atomic message{operands, descs, count, to, &remote, 1, datatype, operation, context, 0};
  return fi_compare_atomicmsg(ep, &message, compared, compared_descs, compared_count, results, result_descs,
                              result_count, transmit_flags(ep));
}

int control_alias(fid* handle, int command, void* argument) {
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  return with_object<Alias>(handle, [&](Alias& alias) {
    if (command == FI_SETOPSFLAG) return alias.set_default_flags(flags_in(argument));
    give_default_flags(argument, alias.transmit_flags, alias.receive_flags);
  });
}

fi_ops alias_ops = object_ops<Alias>(kUnsupported, control_alias, open_extension);

}  // namespace

OpTables& relay_ops() {
  static OpTables ops = [] {
    OpTables tables = OpTables::passing_on<destination_of>(Usable::kYes, Usable::kYes);
    Messages<&Destination::msg, fi_msg>::put_into(tables.msg);
    Messages<&Destination::tagged, fi_msg_tagged, uint64_t>::put_into(tables.tagged);
    tables.rma.read = transfer_one<fi_readmsg, void*>;
    tables.rma.readv = transfer<fi_readmsg>;
    tables.rma.write = transfer_one<fi_writemsg, const void*>;
    tables.rma.writev = transfer<fi_writemsg>;
    tables.rma.writedata = write_data;
    tables.atomic.writev = plain_atomic;
    tables.atomic.readwritev = fetch_atomic;
    tables.atomic.compwritev = compare_atomic;
    take_buffers_as_vectors(tables.atomic);
    return tables;
  }();
  return ops;
}

void open_alias(Endpoint& endpoint, void* argument) {
  const auto* asked = static_cast<const struct fi_alias*>(argument);
  require(asked != nullptr && asked->fid != nullptr, FI_EINVAL, "fi_ep_alias: a null argument");
  auto alias = std::make_unique<Alias>(endpoint);
  alias->set_default_flags(asked->flags);
  install_control_ops(*alias, {FI_CLASS_EP, endpoint.fid.context, &alias_ops});
  relay_ops().install_in(*alias);
  *asked->fid = &alias.release()->fid;
}

}  // namespace xfer

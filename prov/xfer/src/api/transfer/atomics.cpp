// The calls of FI_ATOMIC.
#include "api/transfer/arguments.hpp"

namespace xfer {
namespace {

using namespace rma;
using Form = AtomicForm;

// Callers may pass values that these headers' enumerations do not have.
const Datatype* find(const fi_datatype& datatype, const fi_op& operation, Form form) {
  return find_datatype(load<unsigned>(&datatype), load<unsigned>(&operation), form);
}

struct Elements {
  const fi_ioc* pieces = nullptr;
  size_t count = 0;
  void* const* descs = nullptr;
};

// In bytes, the pieces that gather() has checked.
class Located {
 public:
  Located(Elements elements, const Datatype& type) : vector{pieces_.data(), elements.descs, elements.count} {
    for (size_t index = 0; index < elements.count; ++index)
      pieces_[index] = {elements.pieces[index].addr, elements.pieces[index].count * type.size};
  }

 private:
  std::array<iovec, kIovLimit> pieces_;

 public:
  const Vector vector;
};

Buffer gather(Elements elements, const Datatype& type, Form form) {
  require(elements.count <= kIovLimit && (elements.pieces != nullptr || elements.count == 0), FI_EINVAL,
          "a null vector, or more pieces than iov_limit");
  Buffer buffer(Piece{});
  for (const fi_ioc& piece : std::span(elements.pieces, elements.count)) {
    require(piece.count <= (most_atomic_bytes(form) - buffer.length()) / type.size, FI_EMSGSIZE,
            "more elements than fi_atomicvalid allows");
    check_buffer(piece.addr, piece.count);
    buffer.append({static_cast<std::byte*>(piece.addr), piece.count * type.size});
  }
  return buffer;
}

// Without remote ranges, `message.rma_iov` points at one whose count is still to be filled in. `flags` are
// needed only with FI_TRIGGER.
ssize_t perform(fid_ep* handle, Form form, const TxAttr& attr, const fi_msg_atomic& message, Elements compared,
                Elements results, fi_rma_ioc* only_range, uint64_t flags = 0) {
  const Datatype* type = find(message.datatype, message.op, form);
  require(type != nullptr, FI_EOPNOTSUPP, "that form of that atomic operation is not defined on that datatype");
  const bool only_reads = message.op == FI_ATOMIC_READ;
  const Elements operands = only_reads ? Elements{} : Elements{message.msg_iov, message.iov_count, message.desc};
  AtomicRequest request{message.datatype,
                        message.op,
                        gather(operands, *type, form),
                        gather(compared, *type, form),
                        gather(results, *type, form),
                        form != Form::kPlain};
  const size_t length = only_reads ? request.results.length() : request.operands.length();
  if (only_range != nullptr) only_range->count = length / type->size;
  const Targets targets = targets_of(message.rma_iov, message.rma_iov_count, type->size);
  require(targets.length == length && (form == Form::kPlain || request.results.length() == length) &&
              (form != Form::kCompare || request.compared.length() == length),
          FI_EINVAL, "the buffers of an atomic differ in their number of elements");
  Endpoint& endpoint = endpoint_of(handle);
  if ((flags & FI_TRIGGER) != 0) [[unlikely]] {
    const fi_addr_t to = endpoint.index_of(message.addr);
    return defer(endpoint, flags, attr.context, FI_ATOMIC | (request.fetches ? FI_READ : FI_WRITE), [&](Core& core) {
      core.check_address(to);
      const auto locate = [&](Elements elements) { return buffer_of(endpoint, Located(elements, *type).vector); };
      require(!is_on_gpu(locate(operands)) && !is_on_gpu(locate(compared)), FI_EOPNOTSUPP,
              "the operands of a triggered atomic must be in host memory");
      request.results = locate(results);
      return [=, &core] { core.atomic(to, attr, request, targets); };
    });
  }
  const auto post = [&](Core& core) { return core.atomic(endpoint.index_of(message.addr), attr, request, targets); };
  if (endpoint.gpu_mrs == nullptr) [[likely]]
    return submit(endpoint, post);
  const HostCopy host_operands(endpoint, Located(operands, *type).vector);
  const HostCopy host_compared(endpoint, Located(compared, *type).vector);
  request.operands = host_operands.buffer;
  request.compared = host_compared.buffer;
  return submit(endpoint, Located(results, *type).vector, false, [&](Core& core, const Buffer& buffer) {
    request.results = buffer;
    return post(core);
  });
}

struct Where {
  fi_addr_t peer;
  uint64_t address;
  uint64_t key;
  const fi_datatype& datatype;
  const fi_op& operation;
};

ssize_t perform_at(fid_ep* handle, Form form, const TxAttr& attr, const Where& where, Elements operands,
                   Elements compared = {}, Elements results = {}) {
  if (find(where.datatype, where.operation, form) == nullptr) return -FI_EOPNOTSUPP;
  fi_rma_ioc range{where.address, 0, where.key};
  const fi_msg_atomic message{operands.pieces, const_cast<void**>(operands.descs),
                              operands.count,  where.peer,
                              &range,          1,
                              where.datatype,  where.operation,
                              nullptr,         0};
  return guarded([&] { return perform(handle, form, attr, message, compared, results, &range); });
}

ssize_t perform_message(fid_ep* handle, Form form, const fi_msg_atomic* message, uint64_t flags, Elements compared = {},
                        Elements results = {}) {
  return guarded([&] {
    require(message != nullptr, FI_EINVAL, "a null message");
    const TxAttr attr =
        remote_attr(handle, is_triggered(flags) ? untriggered(flags) : flags, message->context, message->data);
    return perform(handle, form, attr, *message, compared, results, nullptr, flags);
  });
}

fi_ioc elements_at(const void* start, size_t count) { return {const_cast<void*>(start), count}; }

ssize_t plain_vector(fid_ep* handle, const fi_ioc* operands, void** descs, size_t count, fi_addr_t peer,
                     uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation, void* context) {
  return perform_at(handle, Form::kPlain, endpoint_of(handle).default_attr(context),
                    {peer, address, key, datatype, operation}, {operands, count, descs});
}

ssize_t plain_buffer(fid_ep* handle, const void* start, size_t count, void* desc, fi_addr_t peer, uint64_t address,
                     uint64_t key, fi_datatype datatype, fi_op operation, void* context) {
  const fi_ioc operands = elements_at(start, count);
  return fi_atomicv(handle, &operands, &desc, 1, peer, address, key, datatype, operation, context);
}

ssize_t plain_message(fid_ep* handle, const fi_msg_atomic* message, uint64_t flags) {
  return perform_message(handle, Form::kPlain, message, flags);
}

ssize_t inject(fid_ep* handle, const void* start, size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
               fi_datatype datatype, fi_op operation) {
  const fi_ioc operands = elements_at(start, count);
  return perform_at(handle, Form::kPlain, injected_remote_attr(handle), {peer, address, key, datatype, operation},
                    {&operands, 1});
}

ssize_t fetch_vector(fid_ep* handle, const fi_ioc* operands, void** descs, size_t count, fi_ioc* results,
                     void** result_descs, size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
                     fi_datatype datatype, fi_op operation, void* context) {
  return perform_at(handle, Form::kFetch, endpoint_of(handle).default_attr(context),
                    {peer, address, key, datatype, operation}, {operands, count, descs}, {},
                    {results, result_count, result_descs});
}

ssize_t fetch_buffer(fid_ep* handle, const void* start, size_t count, void* desc, void* result, void* result_desc,
                     fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation,
                     void* context) {
  std::array pieces{elements_at(start, count), elements_at(result, count)};
  return fi_fetch_atomicv(handle, &pieces[0], &desc, 1, &pieces[1], &result_desc, 1, peer, address, key, datatype,
                          operation, context);
}

ssize_t fetch_message(fid_ep* handle, const fi_msg_atomic* message, fi_ioc* results, void** result_descs,
                      size_t result_count, uint64_t flags) {
  return perform_message(handle, Form::kFetch, message, flags, {}, {results, result_count, result_descs});
}

ssize_t compare_vector(fid_ep* handle, const fi_ioc* operands, void** descs, size_t count, const fi_ioc* compared,
                       void** compared_descs, size_t compared_count, fi_ioc* results, void** result_descs,
                       size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype,
                       fi_op operation, void* context) {
  return perform_at(handle, Form::kCompare, endpoint_of(handle).default_attr(context),
                    {peer, address, key, datatype, operation}, {operands, count, descs},
                    {compared, compared_count, compared_descs}, {results, result_count, result_descs});
}

ssize_t compare_buffer(fid_ep* handle, const void* start, size_t count, void* desc, const void* compared,
                       void* compared_desc, void* result, void* result_desc, fi_addr_t peer, uint64_t address,
                       uint64_t key, fi_datatype datatype, fi_op operation, void* context) {
  std::array pieces{elements_at(start, count), elements_at(compared, count), elements_at(result, count)};
  return fi_compare_atomicv(handle, &pieces[0], &desc, 1, &pieces[1], &compared_desc, 1, &pieces[2], &result_desc, 1,
                            peer, address, key, datatype, operation, context);
}

ssize_t compare_message(fid_ep* handle, const fi_msg_atomic* message, const fi_ioc* compared, void** compared_descs,
                        size_t compared_count, fi_ioc* results, void** result_descs, size_t result_count,
                        uint64_t flags) {
  return perform_message(handle, Form::kCompare, message, flags, {compared, compared_count, compared_descs},
                         {results, result_count, result_descs});
}

template <Form kForm>
int valid(fid_ep* /*handle*/, fi_datatype datatype, fi_op operation, size_t* count) {
  const Datatype* type = find(datatype, operation, kForm);
  if (type == nullptr) return -FI_EOPNOTSUPP;
  if (count != nullptr) *count = most_atomic_bytes(kForm) / type->size;
  return 0;
}

}  // namespace

fi_ops_atomic atomic_ops(Usable fetching, Usable plain) {
  return {sizeof(fi_ops_atomic),
          entry(plain, plain_buffer),
          entry(plain, plain_vector),
          entry(plain, plain_message),
          entry(plain, inject),
          entry(fetching, fetch_buffer),
          entry(fetching, fetch_vector),
          entry(fetching, fetch_message),
          entry(fetching, compare_buffer),
          entry(fetching, compare_vector),
          entry(fetching, compare_message),
          valid<Form::kPlain>,
          valid<Form::kFetch>,
          valid<Form::kCompare>};
}

void take_buffers_as_vectors(fi_ops_atomic& table) {
  table.write = plain_buffer;
  table.readwrite = fetch_buffer;
  table.compwrite = compare_buffer;
}

int query_atomic(fid_domain* /*domain*/, fi_datatype datatype, fi_op operation, fi_atomic_attr* attributes,
                 uint64_t flags) {
  if (flags == FI_TAGGED) return -FI_EOPNOTSUPP;
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) return -FI_EBADFLAGS;
  const Form form = flags == 0 ? Form::kPlain : flags == FI_FETCH_ATOMIC ? Form::kFetch : Form::kCompare;
  const Datatype* type = find(datatype, operation, form);
  if (type == nullptr) return -FI_EOPNOTSUPP;
  if (attributes != nullptr) *attributes = {most_atomic_bytes(form) / type->size, type->size};
  return 0;
}

}  // namespace xfer

// The stand-in's memory, and its dmabufs and IPC handles.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "cuda/state.hpp"

using namespace stand_in;
using Kind = Allocation::Kind;

namespace {

constexpr size_t kMostBytes = size_t{16} << 30;  // ever allocated

struct Handle {
  int process;
  int file;
  size_t offset;
  size_t size;
  uintptr_t start;
};

size_t whole_pages(size_t size) {
  const auto page = static_cast<size_t>(getpagesize());
  return (size + page - 1) / page * page;
}

int open_file(int process, int file) {
  return open(("/proc/" + std::to_string(process) + "/fd/" + std::to_string(file)).c_str(), O_RDWR | O_CLOEXEC);
}

// A page lies between any two allocations.
uintptr_t take_addresses(State& all, size_t size) {
  if (all.addresses == 0) {
    all.addresses = reinterpret_cast<uintptr_t>(
        mmap(nullptr, kMostBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  }
  std::vector<uintptr_t>& freed = all.freed[whole_pages(size)];
  if (freed.empty()) freed.push_back(std::exchange(all.addresses, all.addresses + whole_pages(size) + getpagesize()));
  const uintptr_t start = freed.back();
  freed.pop_back();
  return start;
}

CUresult allocate(State& all, Kind kind, CUdeviceptr* start, size_t size) {
  if (all.file < 0) {
    all.file = memfd_create("stand-in GPU", MFD_CLOEXEC);
    if (ftruncate(all.file, kMostBytes) != 0) return CUDA_ERROR_UNKNOWN;
    all.bytes =
        static_cast<char*>(mmap(nullptr, kMostBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, all.file, 0));
  }
  if (size == 0 || size > kMostBytes / 2 - all.used_bytes || all.bytes == MAP_FAILED) return CUDA_ERROR_INVALID_VALUE;
  const size_t offset = std::exchange(all.used_bytes, all.used_bytes + whole_pages(size));
  *start = take_addresses(all, size);
  all.allocations[*start] = {kind, *start, size, ++all.ids, context_stack().back(), all.bytes + offset, offset};
  if (std::getenv("CUDA_STAND_IN_PINNABLE") == nullptr) return CUDA_SUCCESS;
  const void* mapped = mmap(reinterpret_cast<void*>(*start), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                            all.file, static_cast<off_t>(offset));
  return mapped != MAP_FAILED ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

void forget(State& all, const Allocation& allocation) {
  all.freed[whole_pages(allocation.size)].push_back(allocation.start);
  all.allocations.erase(uintptr_t{allocation.start});
}

// Host memory has zeros, and a type only if it is registered.
void give_attribute(State& all, CUpointer_attribute attribute, void* value, CUdeviceptr pointer) {
  const Allocation none{};
  const Allocation* found = all.allocation_at(pointer);
  const Allocation& known = found != nullptr ? *found : none;
  const auto host = all.registered.upper_bound(pointer);
  const bool is_registered =
      host != all.registered.begin() && pointer - std::prev(host)->first < std::prev(host)->second;
  const auto give = [&](auto given) { std::memcpy(value, &given, sizeof given); };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(known.kind == Kind::kPooled ? 0 : reinterpret_cast<uintptr_t>(known.context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return give(found != nullptr ? 2U : is_registered ? 1U : 0U);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: return give(known.is_ordered ? 1U : 0U);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return give(known.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(known.kind == Kind::kManaged ? 1U : 0U);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(found != nullptr ? known.context->ordinal : -2);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(known.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(known.size);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return give(uintptr_t{0});
    default: return;
  }
}

}  // namespace

Allocation* State::allocation_at(uintptr_t address) {
  const auto next = allocations.upper_bound(address);
  Allocation* before = next != allocations.begin() ? &std::prev(next)->second : nullptr;
  return before != nullptr && address - before->start < before->size ? before : nullptr;
}

int stand_in::open_pages(uintptr_t page) {
  const Allocation* allocation = state().allocation_at(page);
  if (allocation == nullptr || allocation->kind == Kind::kManaged || allocation->kind == Kind::kImported) return -1;
  const int file = open_file(getpid(), state().file);
  lseek(file, static_cast<off_t>(allocation->offset + (page - allocation->start)), SEEK_SET);
  return file;
}

CUresult cuMemAlloc(CUdeviceptr* start, size_t size) {
  STAND_IN_CALL(kContext);
  return allocate(state(), Kind::kPlain, start, size);
}

CUresult cuMemAllocManaged(CUdeviceptr* start, size_t size, unsigned /*flags*/) {
  STAND_IN_CALL(kContext);
  return allocate(state(), Kind::kManaged, start, size);
}

CUresult cuMemAllocAsync(CUdeviceptr* start, size_t size, CUstream /*stream*/) {
  STAND_IN_CALL(kContext);
  return allocate(state(), Kind::kPooled, start, size);
}

// Whoever still has its pages sees zeros, or the old bytes if they are pinned.
CUresult cuMemFree(CUdeviceptr start) {
  STAND_IN_CALL(kContext);
  const Allocation* allocation = call->allocation_at(start);
  if (allocation == nullptr || allocation->start != start || allocation->kind == Kind::kImported)
    return CUDA_ERROR_INVALID_VALUE;
  fallocate(call->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(allocation->offset),
            static_cast<off_t>(whole_pages(allocation->size)));
  forget(state(), *allocation);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr pointer) {
  STAND_IN_CALL(kContext);
  const Allocation* allocation = call->allocation_at(pointer);
  if (allocation == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (start != nullptr) *start = allocation->start;
  if (size != nullptr) *size = allocation->size;
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* start, size_t size, unsigned /*flags*/) {
  STAND_IN_CALL(kContext);
  return call->registered.emplace(reinterpret_cast<uintptr_t>(start), size).second ? CUDA_SUCCESS
                                                                                   : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostUnregister(void* start) {
  STAND_IN_CALL(kContext);
  return call->registered.erase(reinterpret_cast<uintptr_t>(start)) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// No memory of the stand-in's comes from cuMemCreate.
CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* /*handle*/, void* /*pointer*/) {
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  STAND_IN_CALL(kStart);
  if (call->allocation_at(pointer) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  give_attribute(state(), attribute, value, pointer);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr pointer) {
  STAND_IN_CALL(kStart);
  for (unsigned index = 0; index < count; ++index) give_attribute(state(), attributes[index], values[index], pointer);
  return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  STAND_IN_CALL(kStart);
  Allocation* allocation = call->allocation_at(pointer);
  if (allocation == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) return CUDA_ERROR_INVALID_VALUE;
  if (allocation->kind == Kind::kPooled) return CUDA_ERROR_NOT_SUPPORTED;
  allocation->is_ordered = *static_cast<const char*>(value) != 0;
  return CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr start, size_t size, CUmemRangeHandleType /*type*/,
                                       unsigned long long flags) {
  STAND_IN_CALL(kContext);
  if (whole_pages(start) != start || whole_pages(size) != size || flags != 0) {
    call.violate(rule::alignment, "the range is not whole pages, or there are flags");
    return CUDA_ERROR_INVALID_VALUE;
  }
  const Allocation* allocation = call->allocation_at(start);
  if (allocation == nullptr || start + size > allocation->start + whole_pages(allocation->size))
    return CUDA_ERROR_INVALID_VALUE;
  return (*static_cast<int*>(handle) = open_pages(start)) >= 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget /*target*/,
                                    CUflushGPUDirectRDMAWritesScope /*scope*/) {
  STAND_IN_CALL(kContext);
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr start) {
  STAND_IN_CALL(kContext);
  const Allocation* allocation = call->allocation_at(start);
  if (allocation == nullptr || allocation->kind != Kind::kPlain) return CUDA_ERROR_INVALID_VALUE;
  const Handle own{getpid(), call->file, allocation->offset, allocation->size, allocation->start};
  *handle = {};
  std::memcpy(handle->reserved, &own, sizeof own);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* start, CUipcMemHandle handle, unsigned /*flags*/) {
  STAND_IN_CALL(kContext);
  Handle theirs{};
  std::memcpy(&theirs, handle.reserved, sizeof theirs);
  if (theirs.process == getpid()) {
    call.violate(rule::own_handle, "the memory is this process's own");
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  for (const auto& [address, open] : call->allocations) {
    if (open.owner == theirs.process && open.owners_start == theirs.start && open.offset != theirs.offset)
      return CUDA_ERROR_ALREADY_MAPPED;
  }
  const int file = open_file(theirs.process, theirs.file);
  void* bytes = mmap(nullptr, theirs.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, static_cast<off_t>(theirs.offset));
  close(file);
  if (bytes == MAP_FAILED) return CUDA_ERROR_INVALID_VALUE;
  *start = take_addresses(state(), theirs.size);
  call->allocations[*start] = {
      Kind::kImported,           *start,        theirs.size, ++call->ids,    context_stack().back(),
      static_cast<char*>(bytes), theirs.offset, true,        theirs.process, theirs.start};
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr start) {
  STAND_IN_CALL(kContext);
  const Allocation* allocation = call->allocation_at(start);
  if (allocation == nullptr || allocation->kind != Kind::kImported) return CUDA_ERROR_INVALID_VALUE;
  munmap(allocation->bytes, allocation->size);
  forget(state(), *allocation);
  return CUDA_SUCCESS;
}

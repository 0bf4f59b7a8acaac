#include "proto/rma/arithmetic.hpp"

#include <array>
#include <atomic>
#include <complex>
#include <mutex>

#include "base/bytes.hpp"

namespace xfer::rma {
namespace {

template <typename... Operations>
constexpr uint32_t bits(Operations... operations) {
  return ((uint32_t{1} << operations) | ...);
}

constexpr uint32_t kOnAll =
    bits(FI_SUM, FI_PROD, FI_LOR, FI_LAND, FI_LXOR, FI_ATOMIC_READ, FI_ATOMIC_WRITE, FI_CSWAP, FI_CSWAP_NE);
constexpr uint32_t kOnOrdered = bits(FI_MIN, FI_MAX, FI_CSWAP_LE, FI_CSWAP_LT, FI_CSWAP_GE, FI_CSWAP_GT);
constexpr uint32_t kOnIntegers = bits(FI_BOR, FI_BAND, FI_BXOR, FI_MSWAP);

using Int128 = __int128_t;
using Uint128 = __uint128_t;

template <typename T>
constexpr bool kOrdered = requires(T left, T right) {
  left < right;
};
template <typename T>
constexpr bool kInteger = requires(T left, T right) {
  left ^ right;
};

// Integers wrap around.
template <typename T>
using Arithmetic = std::conditional_t<!kInteger<T>, T, std::conditional_t<(sizeof(T) > 8), Uint128, uint64_t>>;

template <typename T>
T combine(fi_op operation, T target, T operand, T compared) {
  const auto truth = [](bool value) { return T(value ? 1 : 0); };
  const auto swap_if = [&](bool condition) { return condition ? operand : target; };
  if constexpr (kOrdered<T>) {
    switch (operation) {
      case FI_MIN: return swap_if(operand < target);
      case FI_MAX: return swap_if(operand > target);
      case FI_CSWAP_LE: return swap_if(compared <= target);
      case FI_CSWAP_LT: return swap_if(compared < target);
      case FI_CSWAP_GE: return swap_if(compared >= target);
      case FI_CSWAP_GT: return swap_if(compared > target);
      default: break;
    }
  }
  if constexpr (kInteger<T>) {
    switch (operation) {
      case FI_BOR: return T(target | operand);
      case FI_BAND: return T(target & operand);
      case FI_BXOR: return T(target ^ operand);
      case FI_MSWAP: return T((operand & compared) | (target & ~compared));
      default: break;
    }
  }
  switch (operation) {
    case FI_SUM: return T(Arithmetic<T>(target) + Arithmetic<T>(operand));
    case FI_PROD: return T(Arithmetic<T>(target) * Arithmetic<T>(operand));
    case FI_LOR: return truth(target != T() || operand != T());
    case FI_LAND: return truth(target != T() && operand != T());
    case FI_LXOR: return truth((target != T()) != (operand != T()));
    case FI_CSWAP: return swap_if(compared == target);
    case FI_CSWAP_NE: return swap_if(compared != target);
    default: return operand;
  }
}

// For what the CPU cannot exchange in one step. It orders all domains of this process.
constinit std::mutex wide_elements;

template <typename T>
using Word = std::conditional_t<
    sizeof(T) == 1, uint8_t,
    std::conditional_t<sizeof(T) == 2, uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>>;

// A read writes nothing, since its region may be read-only.
template <typename T>
void apply_one(fi_op operation, std::byte* target, T operand, T compared, std::byte* result) {
  if constexpr (sizeof(T) <= sizeof(uint64_t)) {
    if (reinterpret_cast<uintptr_t>(target) % sizeof(T) == 0) {
      const std::atomic_ref word(*reinterpret_cast<Word<T>*>(target));
      Word<T> old = word.load();
      while (operation != FI_ATOMIC_READ &&
             !word.compare_exchange_weak(
                 old, std::bit_cast<Word<T>>(combine(operation, std::bit_cast<T>(old), operand, compared)))) {
      }
      store(result, old);
      return;
    }
  }
  const std::lock_guard lock(wide_elements);
  std::memcpy(result, target, sizeof(T));
  if (operation != FI_ATOMIC_READ)
    *reinterpret_cast<T*>(target) = combine(operation, load<T>(target), operand, compared);
}

template <typename T>
void apply(fi_op operation, std::span<std::byte> target, const std::byte* operands, const std::byte* compared,
           std::byte* results) {
  for (size_t offset = 0; offset != target.size(); offset += sizeof(T)) {
    const auto element = [&](const std::byte* values) { return values != nullptr ? load<T>(values + offset) : T(); };
    apply_one(operation, &target[offset], element(operands), element(compared), results + offset);
  }
}

template <typename T>
constexpr Datatype describe() {
  return {sizeof(T), alignof(T), kOnAll | (kOrdered<T> ? kOnOrdered : 0) | (kInteger<T> ? kOnIntegers : 0), apply<T>};
}

// In the order of fi_datatype.
constexpr std::array kDatatypes{describe<int8_t>(),
                                describe<uint8_t>(),
                                describe<int16_t>(),
                                describe<uint16_t>(),
                                describe<int32_t>(),
                                describe<uint32_t>(),
                                describe<int64_t>(),
                                describe<uint64_t>(),
                                describe<float>(),
                                describe<double>(),
                                describe<std::complex<float>>(),
                                describe<std::complex<double>>(),
                                describe<long double>(),
                                describe<std::complex<long double>>(),
                                describe<Int128>(),
                                describe<Uint128>()};
static_assert(FI_FLOAT == 8 && FI_LONG_DOUBLE == 12 && FI_UINT128 == kDatatypes.size() - 1);

}  // namespace

const Datatype* find_datatype(unsigned datatype, unsigned operation, AtomicForm form) {
  if (datatype >= kDatatypes.size() || operation > FI_MSWAP || compares(operation) != (form == AtomicForm::kCompare))
    return nullptr;
  if (operation == FI_ATOMIC_READ && form == AtomicForm::kPlain) return nullptr;
  return (kDatatypes[datatype].operations >> operation & 1) != 0 ? &kDatatypes[datatype] : nullptr;
}

}  // namespace xfer::rma

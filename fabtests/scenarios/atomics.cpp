// Atomics: each operation on each datatype against the definitions of fi_atomic(3), then order and contention.
#include <algorithm>
#include <cstring>
#include <thread>
#include <type_traits>
#include <vector>

#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kKey = 1;

template <class Real>
struct Complex {
  Complex operator+(const Complex& other) const { return {re + other.re, im + other.im}; }
  Complex operator*(const Complex& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  bool operator==(const Complex&) const = default;

  Real re;
  Real im = 0;
};

template <class T>
constexpr bool kIsComplex = std::is_class_v<T>;
template <class T>
constexpr bool kIsInteger = !kIsComplex<T> && !std::is_floating_point_v<T>;

// Negative numbers become large ones in unsigned types, so a comparison of the wrong signedness shows.
template <class T>
T make(int number) {
  if constexpr (kIsComplex<T>) {
    const int half = number / 2;
    return {static_cast<decltype(T::re)>(number), static_cast<decltype(T::re)>(half)};
  } else {
    return static_cast<T>(number);
  }
}

// Updates `value` as the target must. False where the operation is not defined for T.
template <class T>
bool apply(fi_op op, T& value, T operand, T compare) {
  const auto truth = [](bool holds) { return make<T>(holds ? 1 : 0); };
  const auto swap_if = [&](bool holds) { return holds ? operand : value; };
  const bool left = value != T{};
  const bool right = operand != T{};
  switch (op) {
    case FI_SUM: value = static_cast<T>(value + operand); return true;
    case FI_LOR: value = truth(left || right); return true;
    case FI_LAND: value = truth(left && right); return true;
    case FI_LXOR: value = truth(left != right); return true;
    case FI_ATOMIC_READ: return true;
    case FI_ATOMIC_WRITE: value = operand; return true;
    case FI_CSWAP: value = swap_if(compare == value); return true;
    case FI_CSWAP_NE: value = swap_if(compare != value); return true;
    case FI_PROD:
      if constexpr (kIsInteger<T>) {
        value = static_cast<T>(static_cast<__uint128_t>(value) * static_cast<__uint128_t>(operand));
      } else {
        value = value * operand;
      }
      return true;
    default: break;
  }
  if constexpr (!kIsComplex<T>) {
    switch (op) {
      case FI_MIN: value = swap_if(operand < value); return true;
      case FI_MAX: value = swap_if(operand > value); return true;
      case FI_CSWAP_LE: value = swap_if(compare <= value); return true;
      case FI_CSWAP_LT: value = swap_if(compare < value); return true;
      case FI_CSWAP_GE: value = swap_if(compare >= value); return true;
      case FI_CSWAP_GT: value = swap_if(compare > value); return true;
      default: break;
    }
  }
  if constexpr (kIsInteger<T>) {
    switch (op) {
      case FI_BOR: value |= operand; return true;
      case FI_BAND: value &= operand; return true;
      case FI_BXOR: value ^= operand; return true;
      case FI_MSWAP: value = static_cast<T>((operand & compare) | (value & ~compare)); return true;
      default: break;
    }
  }
  return false;
}

constexpr size_t kElements = 9;
constexpr std::array<int, kElements> kValues = {0, 0, 5, 6, -3, 7, 2, -1, 4};
constexpr std::array<int, kElements> kOperands = {0, 9, 0, 3, 4, -2, 11, -5, 10};
constexpr std::array<int, kElements> kCompares = {0, 1, 5, 2, 3, -7, 6, -1, 3};

// A datatype, with its arrays as plain bytes.
struct Datatype {
  fi_datatype id;
  size_t size;
  void (*load)(const std::array<int, kElements>& numbers, void* elements);
  bool (*is_defined)(fi_op op);
  void (*check_results)(fi_op op, const void* elements);
};

template <class T>
constexpr Datatype describe(fi_datatype id) {
  return {id, sizeof(T),
          [](const std::array<int, kElements>& numbers, void* elements) {
            for (size_t i = 0; i < kElements; ++i) static_cast<T*>(elements)[i] = make<T>(numbers[i]);
          },
          [](fi_op op) {
            T value{};
            return apply(op, value, T{}, T{});
          },
          [](fi_op op, const void* elements) {
            for (size_t i = 0; i < kElements; ++i) {
              const Note note("element", i);
              T expected = make<T>(kValues[i]);
              apply(op, expected, make<T>(kOperands[i]), make<T>(kCompares[i]));
              CHECK(static_cast<const T*>(elements)[i] == expected);
            }
          }};
}

constexpr std::array kDatatypes = {describe<int8_t>(FI_INT8),
                                   describe<uint8_t>(FI_UINT8),
                                   describe<int16_t>(FI_INT16),
                                   describe<uint16_t>(FI_UINT16),
                                   describe<int32_t>(FI_INT32),
                                   describe<uint32_t>(FI_UINT32),
                                   describe<int64_t>(FI_INT64),
                                   describe<uint64_t>(FI_UINT64),
                                   describe<__int128_t>(FI_INT128),
                                   describe<__uint128_t>(FI_UINT128),
                                   describe<float>(FI_FLOAT),
                                   describe<double>(FI_DOUBLE),
                                   describe<long double>(FI_LONG_DOUBLE),
                                   describe<Complex<float>>(FI_FLOAT_COMPLEX),
                                   describe<Complex<double>>(FI_DOUBLE_COMPLEX),
                                   describe<Complex<long double>>(FI_LONG_DOUBLE_COMPLEX)};

enum Family { kPlain, kFetching, kComparing };

bool belongs(fi_op op, Family family) {
  if (op >= FI_CSWAP) return family == kComparing;
  return family == kFetching || (family == kPlain && op != FI_ATOMIC_READ);
}

struct alignas(32) Elements {
  std::array<uint8_t, (kElements + 1) * 32> bytes;
};

void try_operation(Pair& pair, Elements& window, const Datatype& type, fi_op op, Family family) {
  const bool defined = belongs(op, family) && type.is_defined(op);
  size_t most = 0;
  const auto valid = family == kPlain      ? fi_atomicvalid
                     : family == kFetching ? fi_fetch_atomicvalid
                                           : fi_compare_atomicvalid;
  CHECK_EQ(valid(pair.a.ep, type.id, op, &most), defined ? 0 : -FI_EOPNOTSUPP);
  fi_atomic_attr attributes{};
  const uint64_t flags = family == kPlain ? 0 : family == kFetching ? FI_FETCH_ATOMIC : FI_COMPARE_ATOMIC;
  CHECK_EQ(fi_query_atomic(pair.a.domain, type.id, op, &attributes, flags), defined ? 0 : -FI_EOPNOTSUPP);

  Elements operands{};
  Elements compares{};
  Elements results{};
  window.bytes.fill(kBlank);
  results.bytes.fill(kBlank);
  type.load(kValues, &window);
  type.load(kOperands, &operands);
  type.load(kCompares, &compares);
  fid_ep* ep = pair.a.ep;
  const void* operand = op == FI_ATOMIC_READ ? nullptr : &operands;
  const ssize_t result =
      family == kPlain      ? fi_atomic(ep, &operands, kElements, nullptr, pair.to_b, 0, kKey, type.id, op, &results)
      : family == kFetching ? fi_fetch_atomic(ep, operand, kElements, nullptr, &results, nullptr, pair.to_b, 0, kKey,
                                              type.id, op, &results)
                            : fi_compare_atomic(ep, &operands, kElements, nullptr, &compares, nullptr, &results,
                                                nullptr, pair.to_b, 0, kKey, type.id, op, &results);
  CHECK_EQ(result, defined ? 0 : -FI_EOPNOTSUPP);
  if (!defined) return;

  CHECK(attributes.size == type.size && attributes.count == most && most >= kElements);
  CHECK_EQ(pair.a.done(&results).flags, FI_ATOMIC | (family == kPlain ? FI_WRITE : FI_READ));
  type.check_results(op, &window);
  if (family != kPlain) type.check_results(FI_ATOMIC_READ, &results);
  check_blank(&window.bytes[kElements * type.size], type.size);
  check_blank(&results.bytes[kElements * type.size], type.size);
}

SCENARIO(atomics_of_every_operation_and_datatype, kOneSided | kNoRnr | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  Elements window{};
  const Region region(pair.b, {window.bytes.data(), window.bytes.size()}, kKey);
  for (const Datatype& type : kDatatypes) {
    const Note of("datatype", type.id);
    for (int op = FI_MIN; op <= FI_MSWAP; ++op) {
      const Note which("operation", op);
      for (const Family family : {kPlain, kFetching, kComparing}) {
        const Note form("family", family);
        try_operation(pair, window, type, static_cast<fi_op>(op), family);
      }
    }
  }
  CHECK_EQ(pair.a.counts().atomics, fi_cntr_read(pair.a.writes) + fi_cntr_read(pair.a.reads));
}

// Words that a peer can reach under kKey.
struct Words {
  Words(const Node& owner, size_t count, uint64_t access = kRemoteAccess)
      : values(count), region(owner, {reinterpret_cast<uint8_t*>(values.data()), count * 8}, kKey, access) {}

  std::vector<uint64_t> values;
  Region region;
};

SCENARIO(nic_atomics_in_every_call_form, kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  const Words window(pair.b, 8);
  fid_ep* ep = pair.a.ep;
  using Four = std::array<uint64_t, 4>;
  Four operands = {1, 2, 3, 4};
  Four compares{};
  Four results{};
  const std::array<fi_ioc, 2> operand = {{{&operands[0], 1}, {&operands[1], 3}}};
  const std::array<fi_ioc, 2> compare = {{{&compares[0], 2}, {&compares[2], 2}}};
  std::array<fi_ioc, 2> result = {{{&results[0], 3}, {&results[3], 1}}};
  const std::array<fi_rma_ioc, 2> remote = {{{0, 2, kKey}, {16, 2, kKey}}};
  fi_msg_atomic message = {operand.data(), nullptr, 2, pair.to_b, remote.data(), 2, FI_UINT64, FI_SUM, context(0), 77};
  const auto times = [](uint64_t factor) { return Four{factor, 2 * factor, 3 * factor, 4 * factor}; };

  Four injected = operands;
  CHECK_OK(fi_inject_atomic(ep, injected.data(), 4, pair.to_b, 0, kKey, FI_UINT64, FI_SUM));
  injected = {};
  CHECK_OK(fi_atomicv(ep, operand.data(), nullptr, 2, pair.to_b, 0, kKey, FI_UINT64, FI_SUM, context(0)));
  CHECK_OK(fi_atomicmsg(ep, &message, FI_REMOTE_CQ_DATA));
  CHECK_OK(fi_fetch_atomicv(ep, operand.data(), nullptr, 2, result.data(), nullptr, 2, pair.to_b, 0, kKey, FI_UINT64,
                            FI_SUM, context(0)));
  pair.a.drain(3);
  CHECK(results == times(3));
  CHECK_EQ(pair.b.next().data, 77);
  CHECK_OK(fi_fetch_atomicmsg(ep, &message, result.data(), nullptr, 2, 0));
  pair.a.next();
  CHECK(results == times(4));

  compares = times(5);
  CHECK_OK(fi_compare_atomicv(ep, operand.data(), nullptr, 2, compare.data(), nullptr, 2, result.data(), nullptr, 2,
                              pair.to_b, 0, kKey, FI_UINT64, FI_CSWAP, context(0)));
  pair.a.next();
  CHECK(results == times(5));
  compares = {1, 0, 0, 4};
  operands = times(10);
  message.op = FI_CSWAP;
  CHECK_OK(fi_compare_atomicmsg(ep, &message, compare.data(), nullptr, 2, result.data(), nullptr, 2, 0));
  pair.a.next();
  CHECK(results == times(1));
  CHECK(window.values == (std::vector<uint64_t>{10, 2, 3, 40, 0, 0, 0, 0}));
  CHECK_EQ(fi_cntr_read(pair.a.writes), 3);
  CHECK_EQ(fi_cntr_read(pair.a.reads), 4);
}

SCENARIO(atomics_take_as_many_elements_as_they_say, kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  size_t most = 0;
  CHECK_OK(fi_compare_atomicvalid(pair.a.ep, FI_UINT64, FI_CSWAP, &most));
  const Words window(pair.b, most + 1);
  std::vector<uint64_t> operands(most + 1);
  const std::vector<uint64_t> zeros(most + 1);
  std::vector<uint64_t> results(most + 1, 1);
  fill(operands.data(), most * 8, 1);
  const auto swap = [&](size_t count) {
    return fi_compare_atomic(pair.a.ep, operands.data(), count, nullptr, zeros.data(), nullptr, results.data(), nullptr,
                             pair.to_b, 0, kKey, FI_UINT64, FI_CSWAP, context(0));
  };
  CHECK_EQ(swap(most + 1), -FI_EMSGSIZE);
  CHECK_OK(swap(most));
  pair.a.next();
  CHECK(window.values == operands);
  CHECK_EQ(std::count(results.begin(), results.end(), 0), most);
}

SCENARIO(atomics_keep_their_order, kOneSided | kNoRnr | kAlsoOnGpu) {
  Pair pair({.caps = kOneSidedCaps});
  const Words window(pair.b, 1);
  constexpr uint64_t kCount = 300;
  std::vector<uint64_t> seen(kCount);
  for (uint64_t i = 0; i < kCount; ++i) {
    const uint64_t value = 10 * i;
    CHECK_OK(fi_inject_atomic(pair.a.ep, &value, 1, pair.to_b, 0, kKey, FI_UINT64, FI_ATOMIC_WRITE));
    start_fetch_add(pair.a, &seen[i], window.region.at(pair.to_b));
  }
  pair.a.drain(kCount);
  for (uint64_t i = 0; i < kCount; ++i) CHECK_EQ(seen[i], 10 * i);
}

// Every initiator adds 1 to a word, again and again. Each old value must be seen exactly once.
void contend(const std::vector<const char*>& links_of_peers) {
  constexpr size_t kEach = 200;
  set("LINKS", on_verbs() ? nullptr : "shm");
  Node target(kOneSidedOptions);
  const Words window(target, 1);
  std::deque<Node> peers;
  for (const char* links : links_of_peers) {
    set("LINKS", links);
    peers.emplace_back(kOneSidedOptions);
  }
  std::vector<Node*> initiators = {&target};
  for (Node& peer : peers) initiators.push_back(&peer);
  const Address name = target.name();
  for (Node* node : initiators) transfer(*node, node->insert(name), target, 0, 0);

  std::vector<uint64_t> seen(kEach * initiators.size());
  std::vector<std::thread> threads;
  for (size_t who = 0; who < initiators.size(); ++who) {
    threads.emplace_back([&, who] {
      Node& node = *initiators[who];
      for (size_t i = 0; i < kEach; ++i) {
        start_fetch_add(node, &seen[who * kEach + i], {0, 0, kKey});
        for (Deadline deadline("a result"); node.completions.size() + 8 <= i; deadline.pause()) node.poll();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (Node* node : initiators) node->drain(kEach);
  CHECK_EQ(window.values[0], seen.size());
  std::sort(seen.begin(), seen.end());
  for (size_t i = 0; i < seen.size(); ++i) CHECK_EQ(seen[i], i);
}

SCENARIO(atomics_are_exact_under_contention, kShmOnly | kOneSided | kAlsoOnGpu) { contend({"shm", "shm", "shm"}); }

SCENARIO(atomics_are_exact_across_links, kVerbsOnly | kOneSided | kBothLinks | kAlsoOnGpu) {
  contend({"verbs", "verbs", "shm"});
}

SCENARIO(nic_atomics_take_effect_once_across_a_reconnect, kVerbsOnly | kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  const Words window(pair.b, 1);
  pair.round_trip();
  uint64_t expected = 0;
  uint64_t faults = 0;
  for (const auto fault : {strict().fail_queue_pair_after, strict().lose_ack_after}) {
    for (const uint64_t sends : {0, 1, 7, 19}) {
      const Note note("fault", faults);
      fault(sends);
      std::array<uint64_t, 20> seen{};
      for (uint64_t& result : seen) {
        start_fetch_add(pair.a, &result, window.region.at(pair.to_b));
        poll_all();  // so that some faults strike the answers
      }
      pair.a.drain(seen.size());
      for (const uint64_t result : seen) CHECK_EQ(result, expected++);
      CHECK_EQ(strict_stats().injected, ++faults);
    }
  }
  CHECK_EQ(window.values[0], expected);
  CHECK_GE(pair.a.counts().reconnects, 1);
}

SCENARIO(atomics_with_a_mistake_fail_alone_and_change_nothing, kOneSided | kAlsoOnGpu) {
  set("DUMP", "0");
  Pair pair(kOneSidedOptions);
  Words window(pair.b, 4);
  const Bytes bytes = {reinterpret_cast<uint8_t*>(window.values.data()), 32};
  const Region readable(pair.b, bytes, 2, FI_REMOTE_READ);
  const Region writable(pair.b, bytes, 3, FI_REMOTE_WRITE);
  const Region crooked(pair.b, {bytes.data + 4, 16}, 4);
  struct Mistake {
    uint64_t key;
    uint64_t offset;
    int error;
  };
  uint64_t round = 0;
  for (const Mistake& mistake :
       {Mistake{99, 8, FI_EKEYREJECTED}, Mistake{kKey, 32, FI_EACCES}, Mistake{2, 8, FI_EACCES},
        Mistake{3, 8, FI_EACCES}, Mistake{kKey, 12, FI_EINVAL}, Mistake{4, 8, FI_EINVAL}}) {
    const Note note("mistake", round);
    uint64_t wrong = 77;
    uint64_t right = 0;
    start_fetch_add(pair.a, &wrong, {pair.to_b, mistake.offset, mistake.key});
    start_fetch_add(pair.a, &right, window.region.at(pair.to_b));
    pair.a.failed(&wrong, mistake.error);
    pair.a.done(&right);
    CHECK_EQ(wrong, 77);
    CHECK_EQ(right, round++);
    CHECK(window.values == (std::vector<uint64_t>{round, 0, 0, 0}));
  }

  // Reading needs no right to write.
  uint64_t found = 0;
  CHECK_OK(fi_fetch_atomic(pair.a.ep, nullptr, 1, nullptr, &found, nullptr, pair.to_b, 0, 2, FI_UINT64, FI_ATOMIC_READ,
                           &found));
  pair.a.done(&found);
  CHECK_EQ(found, round);
  CHECK_EQ(fi_inject_atomic(pair.a.ep, &found, 1, pair.to_b, 0, kKey, FI_DOUBLE, FI_BXOR), -FI_EOPNOTSUPP);
  CHECK_EQ(fi_inject_atomic(pair.a.ep, &found, 1, pair.to_b, 0, kKey, FI_UINT64, FI_ATOMIC_OP_LAST), -FI_EOPNOTSUPP);
}

}  // namespace
}  // namespace scenarios

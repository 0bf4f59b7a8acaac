// Atomics at their target. One on GPU memory waits for its turn in the domain, is performed on a host copy, and is then
// copied back. Later atomics and lookups wait behind it, since they keep their order.
#include "proto/rma/target.hpp"

namespace xfer::rma {
namespace {

// Calls `visit` with each contiguous part of the targets, and its offset among them.
template <typename Atomic, typename Visit>
void for_each_piece(const Atomic& atomic, Visit visit) {
  size_t done = 0;
  for (size_t index = 0; index < atomic.targets.count; ++index) {
    if (atomic.regions[index] == nullptr) continue;
    atomic.regions[index]->for_each_piece(atomic.targets.all()[index], [&](const Piece& piece) {
      visit(piece, done);
      done += piece.length;
    });
  }
}

template <typename Atomic>
bool touches_gpu(const Atomic& atomic) {
  return std::any_of(atomic.regions.data(), atomic.regions.data() + atomic.targets.count,
                     [](const Region* region) { return region != nullptr && region->is_on_gpu(); });
}

}  // namespace

void Target::parse(uint8_t flags, wire::Reader reader, Atomic& atomic) {
  const wire::Atomic& request = atomic.request = reader.take<wire::Atomic>();
  const AtomicForm fetching_form = compares(request.operation) ? AtomicForm::kCompare : AtomicForm::kFetch;
  atomic.flags = flags;
  atomic.form = request.fetches != 0 ? fetching_form : AtomicForm::kPlain;
  atomic.type = find_datatype(request.datatype, request.operation, atomic.form);
  wire::require(atomic.type != nullptr && request.targets <= kIovLimit, "an atomic is undefined");
  Targets& targets = atomic.targets;
  while (targets.count < request.targets) {
    const auto target = reader.take<wire::Target>();
    wire::require(target.length <= most_atomic_bytes(atomic.form) - targets.length, "an atomic is too long");
    targets.add(target);
  }
  const size_t operand_bytes = request.operation == FI_ATOMIC_READ ? 0 : targets.length;
  atomic.operands = reader.rest();
  wire::require(atomic.operands.size() == operand_bytes + (atomic.form == AtomicForm::kCompare ? targets.length : 0),
                "an atomic has the wrong operands");
}

// Checks all the targets before any is changed. False if it has replied with a refusal.
bool Target::admit(Atomic& atomic) {
  const unsigned access = access_of_atomic(atomic.request.operation, atomic.request.fetches != 0);
  wire::Status status = skips_atomics_ ? wire::kSkipped : wire::kPerformed;
  for (size_t index = 0; index < atomic.targets.count && status == wire::kPerformed; ++index) {
    const wire::Target& target = atomic.targets.all()[index];
    atomic.regions[index] = target.length != 0 ? region_for(target, access) : nullptr;
    if (target.length != 0) status = check(atomic.regions[index], target, access);
    skips_atomics_ = status == wire::kStale;
  }
  if (status == wire::kPerformed) {
    for_each_piece(atomic, [&](const Piece& piece, size_t /*offset*/) {
      if (piece.address() % atomic.type->alignment != 0 || piece.length % atomic.type->size != 0)
        status = wire::kMisaligned;
    });
  }
  if (status != wire::kPerformed) reply(atomic.request.slice, status);
  return status == wire::kPerformed;
}

// `copy` has the targets that are GPU memory, each at its offset.
void Target::perform(const Atomic& atomic, std::byte* results, const Staged* copy) {
  const auto operation = static_cast<fi_op>(atomic.request.operation);
  for_each_piece(atomic, [&](const Piece& piece, size_t offset) {
    std::byte* const start = is_on_gpu(piece) ? copy->piece.start + offset : piece.start;
    const std::byte* operands = !atomic.operands.empty() ? atomic.operands.data() + offset : nullptr;
    atomic.type->apply(operation, {start, piece.length}, operands,
                       atomic.form == AtomicForm::kCompare ? operands + atomic.targets.length : nullptr,
                       results + offset);
    if (!is_on_gpu(piece) || operation == FI_ATOMIC_READ) return;
    // A later target may be the same memory again.
    for_each_piece(atomic, [&](const Piece& later, size_t later_offset) {
      const Range both = Range{piece.address(), piece.address() + piece.length}.within(
          {later.address(), later.address() + later.length});
      if (later_offset > offset && !both.empty())
        std::memcpy(copy->piece.start + later_offset + (both.start - later.address()),
                    start + (both.start - piece.address()), both.length());
    });
  });
}

void Target::conclude(const Atomic& atomic, const std::byte* results) {
  const bool fetches = atomic.request.fetches != 0;
  const Region* const* regions = atomic.regions.data();
  for (size_t index = 0; index < atomic.targets.count; ++index) {
    if (regions[index] != nullptr && std::count(regions, regions + index, regions[index]) == 0)
      regions[index]->count(access_of_atomic(atomic.request.operation, fetches));
  }
  announce(FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE), atomic.targets.length, atomic.flags,
           atomic.request.data);
  reply(atomic.request.slice, wire::kPerformed, {results, fetches ? atomic.targets.length : 0});
}

[[gnu::flatten]] void Target::on_atomic(uint8_t flags, wire::Reader reader) {
  Atomic atomic;
  parse(flags, reader, atomic);
  if (waiting_.empty()) [[likely]] {
    if (!admit(atomic)) return;
    // Programs signal by an atomic that their writes have landed.
    if (gpu_.is_settled() && !touches_gpu(atomic)) [[likely]] {
      std::array<std::byte, kMaxAtomicBytes> results;
      perform(atomic, results.data(), nullptr);
      return conclude(atomic, results.data());
    }
  }
  waiting_.push_back({std::nullopt, flags, {reader.rest().begin(), reader.rest().end()}});
  if (waiting_.size() == 1) go_on_with_waiting();
}

[[gnu::noinline]] void Target::go_on_with_waiting() {
  for (; !waiting_.empty() && waiting_.front().lookup; waiting_.pop_front()) answer(*waiting_.front().lookup);
  if (waiting_.empty()) return;
  gpu_.after_arrivals([] {});
  turn_ = std::make_unique<Turns::Turn>(gpu_.turns());
  gpu_.then(
      nullptr, [this](const Error*) { fetch_for_atomic(); }, turn_.get());
}

void Target::end_turn() {
  turn_.reset();
  waiting_.pop_front();
  go_on_with_waiting();
}

void Target::fetch_for_atomic() {
  Atomic atomic;
  Staged copy;
  try {
    parse(waiting_.front().flags, wire::Reader(waiting_.front().atomic), atomic);
    if (!admit(atomic)) return end_turn();
    copy = gpu_.stage(atomic.targets.length);
  } catch (...) {
    end_turn();  // or it would hold up the whole domain
    throw;
  }
  for_each_piece(atomic, [&](const Piece& piece, size_t offset) {
    if (is_on_gpu(piece)) gpu_.download(&waiting_, copy.from(offset, piece.length), piece);
  });
  gpu_.then(&waiting_, [this, copy](const Error* failure) { update(copy, failure); });
}

void Target::update(const Staged& copy, const Error* failure) {
  Atomic atomic;
  parse(waiting_.front().flags, wire::Reader(waiting_.front().atomic), atomic);
  if (failure != nullptr) report_failure(atomic.request.slice, *failure);
  if (failure != nullptr || !admit(atomic)) return end_turn();
  std::vector<std::byte> results(atomic.targets.length);
  perform(atomic, results.data(), &copy);
  for_each_piece(atomic, [&](const Piece& piece, size_t offset) {
    if (is_on_gpu(piece) && atomic.request.operation != FI_ATOMIC_READ)
      gpu_.upload(&waiting_, piece, copy.from(offset, piece.length));
  });
  gpu_.then(&waiting_, [this, atomic, results = std::move(results)](const Error* late_failure) mutable {
    // It has been performed, even if a region has been closed since.
    for (size_t index = 0; index < atomic.targets.count; ++index)
      atomic.regions[index] = atomic.regions[index] != nullptr ? region_for(atomic.targets.all()[index], 0) : nullptr;
    late_failure != nullptr ? report_failure(atomic.request.slice, *late_failure) : conclude(atomic, results.data());
    end_turn();
  });
}

}  // namespace xfer::rma

#include "memory/gpu/imports.hpp"

#include "base/per_process.hpp"
#include "base/random.hpp"

namespace xfer {
namespace {

constexpr size_t kMostIdle = 128;
constexpr Duration kLongestIdle = std::chrono::seconds(1);

struct Process {
  uint64_t number = random_number();
};

}  // namespace

uint64_t SharedAllocation::own_process() { return per_process<Process>().number; }

Import::~Import() {
  if (start_ != nullptr && shared_.process != SharedAllocation::own_process()) gpu_.close_handle(start_);
}

std::byte* Import::translate(uintptr_t address) const {
  if (!is_settled_.load()) return nullptr;
  if (start_ == nullptr) throw Error(failure_);
  return start_ + (address - shared_.start);
}

std::shared_ptr<const Import> Imports::open(const SharedAllocation& shared, Gpu& gpu) {
  // A process cannot open its own handle, and need not.
  if (shared.process == SharedAllocation::own_process()) {
    auto own = std::make_shared<Import>(shared, gpu);
    own->start_ = pointer_at(shared.start);
    own->is_settled_ = true;
    return own;
  }
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(open_, [&](const auto& each) {
    const SharedAllocation& known = each->shared_;
    return known.id == shared.id && known.process == shared.process && known.range() == shared.range() &&
           &each->gpu_ == &gpu;
  });
  if (found != open_.end()) {
    open_.splice(open_.begin(), open_, found);
  } else {
    auto fresh = std::make_shared<Import>(shared, gpu);
    errands_.post([this, fresh] { settle(*fresh); });
    open_.push_front(std::move(fresh));
  }
  open_.front()->last_used_ = now();
  return open_.front();
}

void Imports::settle(Import& import) {
  // One that overlaps it has been freed by its owner, and the driver would refuse the new one.
  size_t idle = 0;
  close_if([&](const Import& other) {
    const SharedAllocation& ours = import.shared_;
    return ++idle > kMostIdle || (other.shared_.process == ours.process && other.shared_.id != ours.id &&
                                  other.shared_.range().overlaps(ours.range()));
  });
  try {
    import.start_ = import.gpu_.open_handle(import.shared_.handle, import.shared_.length);
  } catch (...) {
    import.failure_ = current_error();
  }
  import.is_settled_ = true;
}

void Imports::close_if(const std::function<bool(const Import&)>& is_due) {
  std::list<std::shared_ptr<Import>> closing;  // which goes after the lock
  const std::lock_guard lock(mutex_);
  for (auto place = open_.begin(); place != open_.end();) {
    const auto each = place++;
    if (each->use_count() == 1 && is_due(**each)) closing.splice(closing.end(), open_, each);
  }
}

bool Imports::close_idle() {
  close_if([time = now()](const Import& import) { return time - import.last_used_ > kLongestIdle; });
  const std::lock_guard lock(mutex_);
  return !open_.empty();
}

}  // namespace xfer

#include "sim/memory.hpp"

#include <algorithm>

namespace xfer::sim {
namespace {

constexpr std::byte kUnwritten{0xee};

}  // namespace

Memory::Memory(Dice& dice, size_t length, size_t count, size_t unit) {
  for (size_t left = length; pieces_.size() < count; left -= pieces_.back().iov_len) {
    const size_t size = pieces_.size() + 1 == count ? left : dice.below(left / unit + 1) * unit;
    pieces_.push_back({storage_.emplace_back(size, kUnwritten).data(), size});
  }
}

template <typename Visit>
void Memory::for_range(size_t offset, size_t length, Visit visit) const {
  size_t done = 0;
  for (const iovec& piece : pieces_) {
    const size_t skipped = std::min(offset, piece.iov_len);
    const size_t size = std::min(piece.iov_len - skipped, length - done);
    if (size != 0) visit(static_cast<std::byte*>(piece.iov_base) + skipped, size, done);
    offset -= skipped;
    done += size;
  }
  SIM_CHECK(done == length);
}

void Memory::write(size_t offset, Bytes bytes) {
  for_range(offset, bytes.size(), [&](std::byte* run, size_t size, size_t at) { std::memcpy(run, &bytes[at], size); });
}

std::vector<std::byte> Memory::read(size_t offset, size_t length) const {
  std::vector<std::byte> bytes(length);
  for_range(offset, length, [&](const std::byte* run, size_t size, size_t at) { std::memcpy(&bytes[at], run, size); });
  return bytes;
}

void Memory::register_with(const Process& process, uint64_t access) {
  static uint64_t next_key = uint64_t{1} << 32;  // above those of the regions for peers
  Network& network = Network::current();
  for (const iovec& piece : pieces_) {
    network.pins_due = piece.iov_len > kLargestBounce ? network.usable_nics().size() : 0;
    fid_mr* region = nullptr;
    SIM_CHECK(fi_mr_reg(process.domain.get(), piece.iov_base, piece.iov_len, access, 0, next_key++, 0, &region,
                        nullptr) == 0);
    SIM_CHECK(network.pins_due == 0);
    regions_.emplace_back(region);
    descriptors_.push_back(fi_mr_desc(region));
  }
}

void Memory::release(const Network& network) {
  regions_.clear();
  for (auto& piece : storage_) {
    SIM_CHECK(piece.empty() || !network.reaches(piece));
    std::fill(piece.begin(), piece.end(), kUnwritten);
  }
  *this = {};
}

}  // namespace xfer::sim

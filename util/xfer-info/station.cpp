#include "station.hpp"

#include <rdma/fi_cm.h>
#include <sched.h>

#include <cstdlib>
#include <cstring>
#include <random>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "library.hpp"

namespace xfer::info {
namespace {

constexpr const char* kPeerDeadline = "5s";
constexpr Duration kLongestWait = std::chrono::seconds(20);
constexpr size_t kLargestInject = 64;

void check(ssize_t result, const char* call) {
  if (result == 0) return;
  const std::string warning = take_warning();
  const int code = static_cast<int>(-result);
  throw Error(code, std::string(call) + ": " + (warning.empty() ? error_text(code) : warning));
}

template <typename Owner, typename Open>
void open(Owner& owner, const char* call, Open open_it) {
  typename Owner::pointer object = nullptr;
  check(open_it(&object), call);
  owner.reset(object);
}

}  // namespace

Confinement::Confinement(const std::string& link, const std::optional<Name>& rail) {
  set("FI_XFER_LINKS", link);
  set("FI_XFER_PEER_DEADLINE", kPeerDeadline);
  if (rail) set("FI_XFER_DEVICES", rail->ip_text());
}

Confinement::~Confinement() {
  for (const auto& [variable, value] : before_) value ? setenv(variable, value->c_str(), 1) : unsetenv(variable);
}

void Confinement::set(const char* variable, const std::string& value) {
  const char* old = std::getenv(variable);
  before_.emplace_back(variable, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
  setenv(variable, value.c_str(), 1);
}

Station::Station() {
  using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;
  take_warning();
  const Info hints(fi_allocinfo(), fi_freeinfo);
  if (!hints) throw std::bad_alloc();
  hints->caps = FI_MSG;
  hints->ep_attr->type = FI_EP_RDM;
  Info info(nullptr, fi_freeinfo);
  open(info, "fi_getinfo",
       [&](auto result) { return fi_getinfo(FI_VERSION(1, 13), nullptr, nullptr, 0, hints.get(), result); });
  fi_av_attr table{};
  fi_cq_attr entries{};
  open(fabric_, "fi_fabric", [&](auto result) { return fi_fabric(info->fabric_attr, result, nullptr); });
  open(domain_, "fi_domain", [&](auto result) { return fi_domain(fabric_.get(), info.get(), result, nullptr); });
  open(addresses_, "fi_av_open", [&](auto result) { return fi_av_open(domain_.get(), &table, result, nullptr); });
  open(queue_, "fi_cq_open", [&](auto result) { return fi_cq_open(domain_.get(), &entries, result, nullptr); });
  open(endpoint_, "fi_endpoint", [&](auto result) { return fi_endpoint(domain_.get(), info.get(), result, nullptr); });
  check(fi_ep_bind(endpoint_.get(), &addresses_->fid, 0), "fi_ep_bind");
  check(fi_ep_bind(endpoint_.get(), &queue_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check(fi_enable(endpoint_.get()), "fi_enable");
}

Name Station::name() const {
  SocketAddress address{};
  size_t size = sizeof address;
  check(fi_getname(&endpoint_->fid, &address, &size), "fi_getname");
  return Name::from_sockaddr(&address, size).value_or(Name{});
}

fi_xfer_counts Station::counts() const {
  void* ops = nullptr;
  fi_xfer_counts counts{};
  check(fi_open_ops(&endpoint_->fid, FI_XFER_OPS, 0, &ops, nullptr), "fi_open_ops");
  check(static_cast<fi_xfer_ops*>(ops)->counts(endpoint_.get(), &counts, sizeof counts), "counts");
  return counts;
}

void Station::meet(const Name& peer) {
  const SocketAddress address = peer.to_sockaddr();
  check(fi_av_insert(addresses_.get(), &address, 1, &peer_, 0, nullptr) == 1 ? 0 : -FI_EINVAL, "fi_av_insert");
}

void Station::send(std::span<const std::byte> bytes) {
  if (bytes.size() <= kLargestInject)
    return check(fi_inject(endpoint_.get(), bytes.data(), bytes.size(), peer_), "fi_inject");
  check(fi_send(endpoint_.get(), bytes.data(), bytes.size(), nullptr, peer_, nullptr), "fi_send");
  ++unfinished_;
}

void Station::receive(std::span<std::byte> bytes) {
  check(fi_recv(endpoint_.get(), bytes.data(), bytes.size(), nullptr, FI_ADDR_UNSPEC, nullptr), "fi_recv");
  ++unfinished_;
}

void Station::poll() {
  fi_cq_entry entry{};
  const ssize_t result = fi_cq_read(queue_.get(), &entry, 1);
  if (result == 1) --unfinished_;
  if (result == 1 || result == -FI_EAGAIN) return;
  fi_cq_err_entry failure{};
  check(result == -FI_EAVAIL && fi_cq_readerr(queue_.get(), &failure, 0) == 1 ? 0 : result, "fi_cq_read");
  throw Error(failure.err, fi_cq_strerror(queue_.get(), failure.prov_errno, failure.err_data, nullptr, 0));
}

void Station::wait(const std::function<void()>& meanwhile) {
  constexpr unsigned kPollsBetweenPauses = 1024;
  std::optional<Time> end;
  for (unsigned polls = 1; unfinished_ != 0; ++polls) {
    poll();
    if (polls % kPollsBetweenPauses != 0) continue;
    if (!end) end = now() + kLongestWait;
    if (now() > *end)
      throw Error(FI_ETIMEDOUT, "a message did not arrive",
                  "check the MTU of both ends and of the switches between them");
    if (meanwhile) meanwhile();
    sched_yield();
  }
}

std::vector<std::byte> pattern(size_t size, uint64_t seed) {
  std::minstd_rand random(seed + 1);
  std::vector<std::byte> bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
  return bytes;
}

}  // namespace xfer::info

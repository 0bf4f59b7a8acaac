// fid_pep: an engine of its own, in a domain of its own, which hears requests and carries no messages.
#pragma once

#include <list>

#include "api/address.hpp"
#include "api/completion/eq.hpp"

namespace xfer {

class PassiveEndpoint final : public fid_pep, public Used, Listener {
 public:
  using Fid = fid_pep;

  // The handle of an FI_CONNREQ. It stands until it is taken or rejected, or its listener is closed.
  struct Request : fid {
    PassiveEndpoint* listener;
    Introduction introduction;
    uint64_t session;
  };

  PassiveEndpoint(Fabric& fabric, const fi_info& info);

  void bind(struct fid& other);
  void listen();
  void reject(const struct fid* handle, Bytes data);
  // Refers the caller to the endpoint `taker`.
  void hand_over(const Request& request, const Name& taker);
  void set_name(const Name& name);
  [[nodiscard]] GivenAddress name() const { return {name_, domain_.address_format}; }
  // For an active endpoint that takes its address.
  std::unique_ptr<LinkSet> give_up_address();
  void before_close();

 private:
  void on_request(const Introduction& introduction, uint64_t session, Bytes data) override;
  void answer(const struct fid* handle, Control::Kind kind, const Name& taker, Bytes data);
  void require_idle(const char* otherwise) const;

  OwnedInfo info_;
  Domain domain_;
  const WorkerRef worker_ = domain_.workers.make();
  AddressTable addresses_;
  std::unique_ptr<LinkSet> links_;
  Name name_;
  std::optional<EventQueue::Binding> events_;
  std::list<Request> requests_;
  std::optional<Engine> engine_;  // once it listens
};

// Throws if it is too long.
Bytes check_connection_data(const void* data, size_t length);

int open_passive_endpoint(fid_fabric* fabric, fi_info* info, fid_pep** result, void* context);

}  // namespace xfer

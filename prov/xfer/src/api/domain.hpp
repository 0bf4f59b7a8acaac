#pragma once

#include <rdma/fi_domain.h>

#include <mutex>

#include "api/fabric.hpp"
#include "api/service.hpp"
#include "engine/region_table.hpp"
#include "link/verbs/verbs_link.hpp"

namespace xfer {

struct Identity {
  std::vector<uint8_t> auth_key;
  uint32_t traffic_class = FI_TC_UNSPEC;
};

// Everything in a domain is under one lock, whatever the threading model.
struct Domain : fid_domain, Used {
  using Fid = fid_domain;

  Domain(Fabric& parent, const fi_info& info);

  // Starts the service thread, unless a setting says otherwise. Call it without the lock.
  void start_service();

  // An endpoint's own, or else the domain's.
  [[nodiscard]] Identity identity_of(const fi_info& endpoint) const;

  [[nodiscard]] bool has_auth_key(std::span<const uint8_t> key) const {
    return key.data() != nullptr &&
           std::equal(key.begin(), key.end(), identity_.auth_key.begin(), identity_.auth_key.end());
  }

  Use<Fabric> fabric;
  const Settings settings = read_settings();
  std::optional<Name> source;
  int mr_mode = 0;

  Progress progress;
  verbs::Devices devices{settings, progress.reactor};
  RegionTable regions;

 private:
  Identity identity_;
  std::mutex service_mutex_;
  std::optional<Serviced> serviced_;
};

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** result, void* context);

// A queue or a counter: something in a domain that can be waited on.
class Waitable : public Used {
 public:
  // Throws for a wait object that xfer lacks.
  Waitable(Domain& parent, fi_wait_obj wait_object);

  // FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument);
  void before_close();

  Use<Domain> domain;
  Progress& progress;

 protected:
  void require_wait_object() const;
  // Needs the lock.
  WaitDescriptor& descriptor();

  std::optional<WaitDescriptor> descriptor_;

 private:
  fi_wait_obj wait_object_;
};

// Throws unless it is none, a descriptor, or left to the provider.
void check_wait_object(fi_wait_obj wait_object);

}  // namespace xfer

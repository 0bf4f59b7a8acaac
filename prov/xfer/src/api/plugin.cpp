// The one symbol that the plugin exports. It runs in every libfabric process, so it only declares things.
#include "api/domain/fabric.hpp"
#include "api/info/getinfo.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  // libfabric hides a provider that is older than the version which the application asks for.
  xfer::provider.fi_version = fi_version();
  xfer::provider.getinfo = xfer::getinfo;
  xfer::provider.fabric = xfer::open_fabric;
  try {
    xfer::define_settings();
  } catch (...) {
    return nullptr;
  }
  return &xfer::provider;
}

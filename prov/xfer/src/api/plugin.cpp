// The one symbol that the plugin exports. It runs in every libfabric process, so it only declares things.
#include "base/log.hpp"

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  // libfabric hides a provider that is older than the version which the application asks for.
  xfer::provider.fi_version = fi_version();
  return nullptr;
}

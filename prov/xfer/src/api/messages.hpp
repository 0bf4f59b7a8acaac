// The calls of FI_MSG and FI_TAGGED.
#pragma once

#include "api/arguments.hpp"

namespace xfer {

fi_ops_msg message_ops(Usable sends, Usable receives);
fi_ops_tagged tagged_ops(Usable sends, Usable receives);

}  // namespace xfer

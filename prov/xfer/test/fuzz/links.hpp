// The links of the next engine, which a fuzzer chooses.
#pragma once

#include <functional>

#include "link/link_set.hpp"

namespace xfer::fuzz {

using Links = std::vector<std::unique_ptr<Link>>;
using MakeLinks = std::function<void(LinkContext&, Links&)>;

inline MakeLinks make_links;

}  // namespace xfer::fuzz

// Variables that look like settings and are none.
#pragma once

#include <string>
#include <vector>

namespace xfer {

struct Misspelling {
  std::string given;
  std::string nearest;
};

// Of the environment.
std::vector<Misspelling> misspelt_settings();

}  // namespace xfer

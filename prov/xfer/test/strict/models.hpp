// The limits of the NICs that the layer imitates. Where firmware sets a limit, the value is a typical one.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace strict {

struct Model {
  std::string_view name;
  uint32_t max_inline;
  int max_sge;
  int max_read_sge;
  int read_depth;
  bool shared_queues;
  bool atomics;
};

inline constexpr std::array<Model, 3> models{{
    {"mlx5", 512, 30, 30, 16, true, true},
    {"irdma", 48, 3, 1, 63, false, false},
    {"bnxt_re", 96, 6, 6, 126, true, true},
}};

inline const Model* find_model(std::string_view name) {
  for (const Model& model : models)
    if (model.name == name) return &model;
  return nullptr;
}

}  // namespace strict

#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "shardrun/portable.hpp"

namespace shardrun {

enum class Backend : std::uint8_t { Auto, Cpu, Cuda };

struct Settings {
  Backend backend = Backend::Auto;
  /// Per rank; 0 takes the rank's fair share of its cores.
  int threads = 0;
  /// Bytes per rank; 0 takes most of what is free.
  Index memory = 0;
  Index repeat = 1;
  /// The folder for spilled data; empty takes the system's temporary folder.
  std::string scratch{};
  /// If not empty, the folder to save progress in and resume from. Every rank must see it.
  std::string checkpoint{};
  double checkpoint_every = 300;
  /// Once this is true on any rank, the run throws Status::Stopped. With a checkpoint it saves
  /// first.
  const std::atomic<bool>* stop = nullptr;
  /// Whether the report needs its `tolerance`, which may take a pass over the inputs.
  bool finds_tolerance = false;
  /// Samples of the result to check by plain arithmetic. A run on GPUs always checks some.
  Index checks = 0;
  /// The GPU to use, by its number in this process. By default a host's GPUs are dealt to its
  /// ranks.
  std::optional<int> gpu{};
};

}  // namespace shardrun

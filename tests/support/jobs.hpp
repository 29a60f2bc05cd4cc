// Running jobs through the library, on the ranks and backend that the test program was given.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "shardrun/run.hpp"

namespace shardrun::test {

struct World {
  Team* team = nullptr;
  Backend backend = Backend::Cpu;
};

World& world();

struct Outcome {
  Report report;
  MemoryOutputs outputs;

  /// On the root only.
  template <class T>
  [[nodiscard]] std::vector<T> get(const std::string& name) const {
    return outputs.read(name).to_vector<T>();
  }
};

/// Collective. The backend in `settings` is replaced by the world's.
Outcome run(const JobSpec& spec, const Arguments& arguments, Settings settings = {},
            Console* console = nullptr);

/// The message of the refusal that `action` throws; it fails the test if there is none.
std::string refusal_of(const std::function<void()>& action);

/// Calls `body` once for each SIMD target that this processor has, with only that one enabled.
void for_each_simd_target(const std::function<void()>& body);

}  // namespace shardrun::test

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

inline bool is_root() {
  return world().team->is_root();
}

std::vector<double> random_values(std::size_t count, double low, double high, std::uint64_t seed);

template <class T>
Array column(const std::string& name, const std::vector<T>& values) {
  return Array::of(name, {std::ssize(values)}, values);
}

/// One value, as often as wanted, in little memory.
template <class T>
Array repeated(T value, Index count) {
  struct Repeated final : Source {
    explicit Repeated(T given) : values(kMiB, given) {}
    [[nodiscard]] const std::byte* view(Range elements) const override {
      return elements.size() <= kMiB ? reinterpret_cast<const std::byte*>(values.data()) : nullptr;
    }
    void copy(Range elements, Destination destination) const override {
      column("", std::vector<T>(elements.size(), values.front())).copy_to(destination);
    }
    std::vector<T> values;
  };
  return {"repeated", kDType<T>, {count}, std::make_shared<Repeated>(value)};
}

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

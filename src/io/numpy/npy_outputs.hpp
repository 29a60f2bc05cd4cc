#pragma once

#include <set>
#include <string>
#include <vector>

#include "shardrun/outputs.hpp"

namespace shardrun {

/// Writes each output as `folder/<name>.npy`.
class NpyOutputs final : public Outputs {
 public:
  NpyOutputs(std::string folder, bool shared) : folder_(std::move(folder)), shared_(shared) {}

  [[nodiscard]] bool shared() const override { return shared_; }
  void declare(const std::string& name, DType dtype, const Shape& shape) override;
  void write(const std::string& name, Index byte_offset, std::span<const std::byte> bytes) override;
  [[nodiscard]] Array read(const std::string& name) const override;

  [[nodiscard]] std::string path(const std::string& name) const;
  /// In the order of their first declaration.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// Puts what this rank has written on the disk.
  void sync() const;

 private:
  void write_at(const std::string& name, Index offset, std::span<const std::byte> bytes);

  std::string folder_;
  bool shared_;
  std::vector<std::string> names_;
  std::set<std::string> written_;
};

}  // namespace shardrun

#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shardrun/array.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun {

/// Where a job's named arrays go.
class Outputs {
 public:
  virtual ~Outputs() = default;
  /// Whether every rank may write. Otherwise the passes bring all rows to the root.
  [[nodiscard]] virtual bool shared() const = 0;
  /// Sets an array's type and shape, on the root, before or after its data is written.
  virtual void declare(const std::string& name, DType dtype, const Shape& shape) = 0;
  virtual void write(const std::string& name, Index byte_offset,
                     std::span<const std::byte> bytes) = 0;
  /// Where such bytes would go, if that is memory which threads may fill; else null. The caller
  /// must fill all of them.
  virtual std::byte* room_for(const std::string& /*name*/, Range /*bytes*/) { return nullptr; }
  /// A finished array, on the root.
  [[nodiscard]] virtual Array read(const std::string& name) const = 0;
};

/// Keeps the outputs in the root's memory. The arrays that it returns share that memory, and
/// may outlive it.
class MemoryOutputs final : public Outputs {
 public:
  [[nodiscard]] bool shared() const override { return false; }
  void declare(const std::string& name, DType dtype, const Shape& shape) override;
  void write(const std::string& name, Index byte_offset, std::span<const std::byte> bytes) override;
  std::byte* room_for(const std::string& name, Range bytes) override;
  [[nodiscard]] Array read(const std::string& name) const override;
  [[nodiscard]] std::vector<std::string> names() const;

 private:
  struct Stored {
    DType dtype;
    Shape shape;
    Buffer<std::byte> bytes;
    Index capacity = 0;
    /// The bytes before this were handed out to be filled, or are zeros. The rest may be anything.
    mutable Index defined = 0;

    void reserve(Index size);
    void zero_until(Index end) const;
  };
  std::map<std::string, Stored> arrays_;
};

/// Receives results as rows for people: a terminal or a CSV file.
class Table {
 public:
  using Cell = std::variant<Index, std::uint64_t, double, std::string_view>;

  virtual ~Table() = default;
  virtual void header(const std::vector<std::string>& columns) = 0;
  /// Returns false once no more rows are wanted.
  virtual bool row(std::span<const Cell> cells) = 0;
};

/// Lists an array in `table`, one line for each run of its last axis.
void tabulate(const std::string& name, const Array& array, Table& table);

/// Lists equally long outputs side by side.
void tabulate_columns(const Outputs& outputs, const std::vector<std::string>& names, Table& table);

}  // namespace shardrun

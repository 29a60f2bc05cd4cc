#include "shardrun/outputs.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "io/complex.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

void append_cells(const Array& array, Range elements, std::vector<Table::Cell>& cells) {
  with_compute_type(array.dtype(), [&]<class T>(T /*type*/) {
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double,
                                    std::conditional_t<std::is_signed_v<T>, Index, T>>;
    std::vector<T> scratch;
    for (const T value : array.elements(elements, scratch)) cells.emplace_back(Wide{value});
  });
}

}  // namespace

void MemoryOutputs::Stored::reserve(Index size) {
  if (size <= capacity) return;
  size = std::max(size, 2 * capacity);
  // One huge page is made sooner than the small ones that would end the array.
  if (size > 2 * kMiB) size = round_up(size, 2 * kMiB);
  Buffer<std::byte> larger(size, Contents::Any);
  std::copy_n(bytes.data(), defined, larger.data());
  bytes = std::move(larger);
  capacity = size;
  if (capacity >= kFreshPagesBytes) defined = capacity;
}

void MemoryOutputs::Stored::zero_until(Index end) const {
  if (end > defined)
    std::fill(bytes.data() + std::exchange(defined, end), bytes.data() + end, std::byte{});
}

void MemoryOutputs::declare(const std::string& name, DType dtype, const Shape& shape) {
  Stored& stored = arrays_[name];
  stored.dtype = dtype;
  stored.shape = shape;
  stored.reserve(element_count(shape) * dtype.bytes);
}

std::byte* MemoryOutputs::room_for(const std::string& name, Range bytes) {
  Stored& stored = arrays_[name];
  stored.reserve(bytes.end);
  stored.zero_until(bytes.begin);
  stored.defined = std::max(stored.defined, bytes.end);
  return stored.bytes.data() + bytes.begin;
}

void MemoryOutputs::write(const std::string& name, Index byte_offset,
                          std::span<const std::byte> bytes) {
  if (!bytes.empty())
    std::ranges::copy(bytes, room_for(name, {byte_offset, byte_offset + std::ssize(bytes)}));
}

Array MemoryOutputs::read(const std::string& name) const {
  const auto found = arrays_.find(name);
  if (found == arrays_.end()) fail("there is no output '{}' on this rank", name);
  const Stored& stored = found->second;
  stored.zero_until(element_count(stored.shape) * stored.dtype.bytes);
  return Array::over(name, stored.dtype, stored.shape, stored.bytes.data(), stored.bytes.owner());
}

std::vector<std::string> MemoryOutputs::names() const {
  std::vector<std::string> all;
  all.reserve(arrays_.size());
  for (const auto& named : arrays_) all.push_back(named.first);
  return all;
}

void tabulate(const std::string& name, const Array& array, Table& table) {
  const bool is_column = array.shape().size() < 2;
  const Index width = is_column ? 1 : array.shape().back();
  std::vector<std::string> columns(width, name);
  for (Index i = 0; i < width && !is_column; ++i) columns[i] += fmt::format("_{}", i);
  Array reals = array;
  if (is_complex(array.dtype())) {
    reals = as_pairs(array);
    for (const std::string& column : std::exchange(columns, {}))
      columns.append_range(std::array{column + "_real", column + "_imag"});
  }
  table.header(columns);
  std::vector<Table::Cell> cells;
  for (Index first = 0; first < reals.size(); first += std::ssize(columns)) {
    cells.clear();
    append_cells(reals, {first, first + std::ssize(columns)}, cells);
    if (!table.row(cells)) return;
  }
}

void tabulate_columns(const Outputs& outputs, const std::vector<std::string>& names, Table& table) {
  std::vector<Array> columns(names.size());
  std::transform(names.begin(), names.end(), columns.begin(),
                 [&](const std::string& name) { return outputs.read(name); });
  table.header(names);
  std::vector<Table::Cell> cells;
  for (Index row = 0; row < columns.front().size(); ++row) {
    cells.clear();
    for (const Array& column : columns) append_cells(column, {row, row + 1}, cells);
    if (!table.row(cells)) return;
  }
}

}  // namespace shardrun

#include "shardrun/outputs.hpp"

#include <algorithm>

#include "shardrun/error.hpp"

namespace shardrun {
namespace {

template <class T>
void tabulate_as(const Array& array, Index width, Table& table) {
  std::vector<T> scratch;
  std::vector<Table::Cell> cells;
  for (Index first = 0; first < array.size(); first += width) {
    const auto values = array.elements({first, first + width}, scratch);
    cells.assign(values.begin(), values.end());
    if (!table.row(cells)) return;
  }
}

}  // namespace

void MemoryOutputs::declare(const std::string& name, DType dtype, const Shape& shape) {
  Stored& stored = arrays_[name];
  stored.dtype = dtype;
  stored.shape = shape;
  stored.bytes.resize(element_count(shape) * dtype.bytes);
}

void MemoryOutputs::write(const std::string& name, Index byte_offset,
                          std::span<const std::byte> bytes) {
  auto& stored = arrays_[name].bytes;
  stored.resize(std::max(stored.size(), byte_offset + bytes.size()));
  std::copy(bytes.begin(), bytes.end(), stored.begin() + byte_offset);
}

Array MemoryOutputs::read(const std::string& name) const {
  const auto found = arrays_.find(name);
  if (found == arrays_.end()) fail("there is no output '{}' on this rank", name);
  return Array::over(name, found->second.dtype, found->second.shape, found->second.bytes.data());
}

void tabulate(const std::string& name, const Array& array, Table& table) {
  const bool is_column = array.shape().size() < 2;
  const Index width = is_column ? 1 : array.shape().back();
  std::vector<std::string> columns(width, name);
  for (Index i = 0; i < width && !is_column; ++i) columns[i] += fmt::format("_{}", i);
  table.header(columns);
  if (array.dtype().kind == 'f') {
    tabulate_as<double>(array, width, table);
  } else {
    tabulate_as<Index>(array, width, table);
  }
}

}  // namespace shardrun

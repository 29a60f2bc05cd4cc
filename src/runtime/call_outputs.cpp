#include "runtime/call_outputs.hpp"

#include "runtime/gpu_arrays.hpp"
#include "runtime/inputs.hpp"
#include "runtime/sharded.hpp"

namespace shardrun {

void CallOutputs::lay_out(const Job& job) {
  if (!session_.server) return;
  by_row_ = job.row_outputs();
  for (const Array& input : by_row_.inputs) {
    if (own_rows_ == nullptr && input.has_source()) own_rows_ = input.source().own_rows();
  }
}

void CallOutputs::declare(const std::string& name, DType dtype, const Shape& shape) {
  if (session_.team->size() > 1) forms_[name] = {dtype, shape};
  if (!shared()) on_root_.declare(name, dtype, shape);
}

void CallOutputs::write(const std::string& name, Index byte_offset,
                        std::span<const std::byte> bytes) {
  if (!shared()) return on_root_.write(name, byte_offset, bytes);
  if (!bytes.empty()) written_[name][byte_offset].assign_range(bytes);
}

std::byte* CallOutputs::room_for(const std::string& name, Range bytes) {
  return shared() ? nullptr : on_root_.room_for(name, bytes);
}

Array CallOutputs::read(const std::string& name) const {
  return shared() ? joined_.at(name) : on_root_.read(name);
}

void CallOutputs::share_forms() {
  // A line for each name, and for each the type, the number of axes and the shape.
  std::string names;
  std::vector<Index> numbers;
  for (const auto& [name, form] : forms_) {
    names += name + '\n';
    numbers.append_range(Shape{form.dtype.kind, form.dtype.bytes, std::ssize(form.shape)});
    numbers.append_range(form.shape);
  }
  session_.team->broadcast(names);
  session_.team->broadcast(numbers);
  std::size_t start = 0;
  for (std::span rest(numbers); !rest.empty(); rest = rest.subspan(3 + rest[2])) {
    const std::string name = names.substr(start, names.find('\n', start) - start);
    start += name.size() + 1;
    forms_[name] = {{static_cast<char>(rest[0]), static_cast<int>(rest[1])},
                    Shape(std::from_range, rest.subspan(3, rest[2]))};
  }
}

void CallOutputs::complete() {
  if (session_.team->size() == 1) return;
  share_forms();
  for (const auto& [name, form] : forms_) {
    const auto [dtype, shape] = form;
    if (shared()) {
      std::map<Index, Array> runs;
      for (const auto& [offset, bytes] : written_[name]) {
        runs[offset / dtype.bytes] =
            Array::over(name, dtype, {std::ssize(bytes) / dtype.bytes}, bytes.data());
      }
      joined_[name] = join_runs(*session_.team, session_.server, name, dtype, shape, runs);
    } else {
      const Index bytes = element_count(shape) * dtype.bytes;
      on_root_.declare(name, dtype, shape);
      session_.team->broadcast_into(std::span(on_root_.room_for(name, {0, bytes}), bytes));
    }
  }
}

Array CallOutputs::own_part(const Array& whole) const {
  const auto found = by_row_.axes.find(whole.name());
  Shape shape = whole.shape();
  if (found == by_row_.axes.end() || found->second >= shape.size() ||
      shape[found->second] != own_rows_->all_rows)
    return whole.copy();
  const auto axis = shape.begin() + static_cast<Index>(found->second);
  const Index row = element_count({axis + 1, shape.end()});
  const Index bytes_each = own_rows_->rows.size() * row * whole.dtype().bytes;
  const Index count = element_count({shape.begin(), axis});
  *axis = own_rows_->rows.size();
  const Buffer<std::byte> bytes(count * bytes_each);
  for (Index i = 0; i < count; ++i) {
    whole.copy_to((i * own_rows_->all_rows + own_rows_->rows.begin) * row,
                  std::span(bytes.data() + i * bytes_each, bytes_each));
  }
  return Array::over(whole.name(), whole.dtype(), shape, bytes.data(), bytes.owner());
}

CallResults CallOutputs::deliver(const Arguments& given) {
  CallResults results;
  for (const std::string& name : on_root_.names())
    results.arrays.emplace_back(name, on_root_.read(name));
  for (const auto& [name, whole] : joined_) results.arrays.emplace_back(name, own_part(whole));
  if (const GpuLayout* input = first_on_gpu(given)) {
    for (auto& named : results.arrays) named.second = to_gpu(named.second, input->ordinal);
  }
  return results;
}

Array CallResults::read(const std::string& name) const {
  const auto found = std::ranges::find(arrays, name, &NamedArrays::value_type::first);
  return found != arrays.end() ? found->second : Array();
}

}  // namespace shardrun

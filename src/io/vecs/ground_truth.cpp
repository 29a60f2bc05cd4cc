#include "io/vecs/ground_truth.hpp"

#include "io/file.hpp"
#include "shardrun/error.hpp"

namespace shardrun {

void write_ground_truth(const std::string& path, const Array& indices, const Array& scores,
                        const Array& offsets, bool squares) {
  File file = File::for_writing(path);
  Index written = 0;
  const auto append = [&](Index count, const auto& value_at) {
    for_pieces({0, count}, 64 * kKiB, [&](Range some) {
      std::vector<decltype(value_at(0))> values;
      values.reserve(some.size());
      for (Index i = some.begin; i < some.end; ++i) values.push_back(value_at(i));
      file.write(written, std::as_bytes(std::span(values)));
      written += std::ssize(std::as_bytes(std::span(values)));
    });
  };
  const auto narrowed = [](Index value) {
    if (value > INT32_MAX) refuse("ibin holds numbers below 2^31, not {}; use --format npy", value);
    return static_cast<std::int32_t>(value);
  };
  const auto starts = offsets.span<Index>();
  const Shape head =
      starts.empty() ? indices.shape() : Shape{std::ssize(starts) - 1, indices.size()};
  append(2, [&](Index i) { return narrowed(head[i]); });
  append(std::ssize(starts) - 1, [&](Index i) { return narrowed(starts[i + 1] - starts[i]); });
  append(indices.size(), [&, rows = indices.span<Index>()](Index i) { return narrowed(rows[i]); });
  append(scores.size(), [&, all = scores.span<double>()](Index i) {
    const auto score = static_cast<float>(squares ? all[i] * all[i] : all[i]);
    if (std::isinf(score) && std::isfinite(all[i]))
      refuse("the score {} is too large for ibin's float32; use --format npy", all[i]);
    return score;
  });
  file.close();
}

}  // namespace shardrun

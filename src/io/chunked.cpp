#include "io/chunked.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace shardrun {
namespace {

/// Copies `count` runs of `bytes` each. A short run of a known length needs no call.
void copy_runs(const std::byte* from, Index from_stride, std::byte* to, Index to_stride,
               Index bytes, Index count) {
  const auto copy_all = [&](auto length) {
    for (Index run = 0; run < count; ++run)
      std::memcpy(to + run * to_stride, from + run * from_stride, length);
  };
  const auto copy_if_one_of = [&]<Index... kLengths>(std::integer_sequence<Index, kLengths...>) {
    return ((bytes == kLengths && (copy_all(std::integral_constant<Index, kLengths>()), true)) ||
            ...);
  };
  if (!copy_if_one_of(std::integer_sequence<Index, 4, 8, 16, 32, 64>())) copy_all(bytes);
}

/// A line is a run of elements along the last axis.
class ChunkedSource final : public Source {
 public:
  ChunkedSource(const Layout& layout, Shape chunk, std::shared_ptr<const Chunks> chunks)
      : dtype_(layout.dtype),
        swapped_(layout.swapped),
        shape_(layout.shape),
        chunk_(std::move(chunk)),
        chunks_(std::move(chunks)) {
    while (shape_.size() > 1 && shape_.back() == chunk_.back()) {
      for (Shape* lengths : {&shape_, &chunk_}) {
        lengths->end()[-2] *= lengths->back();
        lengths->pop_back();
      }
    }
    if (shape_.size() > 1) return;
    for (Shape* lengths : {&shape_, &chunk_}) lengths->insert(lengths->begin(), 1);
  }

  [[nodiscard]] const std::byte* view(Range elements) const override {
    const Index column = elements.begin % shape_.back();
    const Index within = column % chunk_.back();
    if (swapped_ || column + elements.size() > shape_.back() ||
        within + elements.size() > chunk_.back())
      return nullptr;
    const Line line = find_line(elements.begin / shape_.back());
    const std::byte* at = nullptr;
    chunks_->locate(line.first_chunk + column / chunk_.back(), {&at, 1});
    at += (line.start + within) * dtype_.bytes;
    return reinterpret_cast<std::uintptr_t>(at) % dtype_.bytes == 0 ? at : nullptr;
  }

  void copy(Range elements, Destination destination) const override {
    std::visit(
        [&]<class T>(std::span<T> out) {
          constexpr bool kIsRaw = std::is_same_v<T, std::byte>;
          if (!swapped_ && (kIsRaw || dtype_ == kDType<T>))
            return gather(elements, reinterpret_cast<std::byte*>(out.data()));
          constexpr Index kMostBytes = 32 * kKiB;
          std::array<std::byte, kMostBytes> stored;
          const Index width = kIsRaw ? dtype_.bytes : 1;
          for_pieces(elements, kMostBytes / dtype_.bytes, [&](Range piece) {
            gather(piece, stored.data());
            StridedSource(stored.data(), {dtype_, {piece.size()}, {dtype_.bytes}, swapped_}, {})
                .copy({0, piece.size()},
                      out.subspan((piece.begin - elements.begin) * width, piece.size() * width));
          });
        },
        destination);
  }

  void require_unchanged() const override { chunks_->require_unchanged(); }

 private:
  struct Line {
    Index first_chunk;
    /// Its first element in each chunk that it crosses.
    Index start;
    /// The lines from this one on that follow each other in those chunks.
    Index like_it;
  };

  [[nodiscard]] Line find_line(Index number) const {
    const std::size_t last = shape_.size() - 2;
    const Index row = number % shape_[last];
    Line line{0, 0, std::min(shape_[last] - row, chunk_[last] - row % chunk_[last])};
    Index chunk_stride = ceil_div(shape_.back(), chunk_.back());
    Index stride = chunk_.back();
    for (std::size_t axis = last + 1; axis-- > 0; number /= shape_[axis]) {
      const Index at = number % shape_[axis];
      line.first_chunk += at / chunk_[axis] * chunk_stride;
      line.start += at % chunk_[axis] * stride;
      chunk_stride *= ceil_div(shape_[axis], chunk_[axis]);
      stride *= chunk_[axis];
    }
    return line;
  }

  void gather(Range elements, std::byte* to) const {
    // Few enough lines to stay in the first-level cache while each chunk adds its columns.
    const Index length = shape_.back();
    const Index most_lines = std::max<Index>(16 * kKiB / (length * dtype_.bytes), 8);
    for (Index next = elements.begin; next < elements.end;) {
      const Line line = find_line(next / length);
      const Index left = elements.end - next;
      const Range columns{next % length, std::min(next % length + left, length)};
      const Index lines =
          columns.size() == length ? std::min({left / length, line.like_it, most_lines}) : 1;
      gather_lines(line, lines, columns, to + (next - elements.begin) * dtype_.bytes);
      next += lines * columns.size();
    }
  }

  void gather_lines(const Line& line, Index lines, Range columns, std::byte* to) const {
    constexpr Index kCacheLine = 64;
    const Index width = chunk_.back();
    const Index size = dtype_.bytes;
    const Index ahead = lines > 1 ? std::min(lines * width * size, 8 * kCacheLine) : 0;
    std::array<const std::byte*, 128> addresses;
    for_pieces(
        {columns.begin / width, ceil_div(columns.end, width)}, addresses.size(), [&](Range across) {
          chunks_->locate(line.first_chunk + across.begin,
                          std::span(addresses).first(across.size()));
          for (Index chunk = across.begin; chunk < across.end; ++chunk) {
            const Index first = std::max(columns.begin, chunk * width);
            const Index end = std::min(columns.end, (chunk + 1) * width);
            const std::byte* from =
                addresses[chunk - across.begin] + (line.start + first - chunk * width) * size;
            // The processor follows far fewer streams than there are chunks.
            for (Index at = 0; at < ahead; at += kCacheLine)
              __builtin_prefetch(from + lines * width * size + at, 0, 2);
            copy_runs(from, width * size, to + (first - columns.begin) * size, shape_.back() * size,
                      (end - first) * size, lines);
          }
        });
  }

  DType dtype_;
  bool swapped_;
  /// With at least two axes, and with trailing ones joined where a chunk spans them.
  Shape shape_;
  Shape chunk_;
  std::shared_ptr<const Chunks> chunks_;
};

}  // namespace

Array chunked_array(const std::string& name, const Layout& layout, const Shape& chunk,
                    std::shared_ptr<const Chunks> chunks) {
  return {name, layout.dtype, layout.shape,
          std::make_shared<ChunkedSource>(layout, chunk, std::move(chunks))};
}

}  // namespace shardrun

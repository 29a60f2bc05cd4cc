// The CPU backend: conditions become a bit for each row, and the bits a list of rows.
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <tuple>

#include "filter/problem.hpp"
#include "math/simd.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun::filter {
namespace {

/// For each eight flags, the places of those that are set.
constexpr auto kPlaces = [] {
  std::array<std::array<std::uint16_t, 8>, 256> table{};
  for (unsigned flags = 0; flags < table.size(); ++flags) {
    for (unsigned left = flags, count = 0; left != 0; left &= left - 1)
      table[flags][count++] = std::countr_zero(left);
  }
  return table;
}();

/// An element that is only copied.
template <int kSize>
struct alignas(kSize) Opaque {
  std::byte bytes[kSize];
};

template <class Visit>
void with_opaque_type(DType dtype, const Visit& visit) {
  if (dtype.bytes == 1) return visit(Opaque<1>());
  if (dtype.bytes == 2) return visit(Opaque<2>());
  if (dtype.bytes == 4) return visit(Opaque<4>());
  if (dtype.bytes == 8) return visit(Opaque<8>());
  visit(Opaque<16>());
}

struct alignas(64) Worker {
  std::tuple<std::vector<float>, std::vector<double>, std::vector<std::int32_t>, std::vector<Index>,
             std::vector<std::uint64_t>, std::vector<std::byte>>
      scratch;
  std::vector<std::uint8_t> flags;
  std::vector<std::uint64_t> bits;
  std::vector<std::uint16_t> places;

  /// Sets a bit for each row that meets every condition, and returns their count.
  std::int32_t mark(const Problem& problem, Range rows, std::uint64_t* marks) {
    flags.assign(rows.size(), 1);
    flags.resize(round_up(rows.size(), 64));
    for (const Condition& condition : problem.conditions) {
      std::visit(
          [&]<class T>(Interval<T> interval) {
            const auto values =
                problem.column(condition.column).elements(rows, std::get<std::vector<T>>(scratch));
            with_simd([interval, value = values.data(), count = rows.size(),
                       flag = flags.data()](auto /*width*/) {
              const auto test = [&](Index i) {
                flag[i] &= static_cast<std::uint8_t>(interval.holds(value[i]));
              };
              Index first = 0;
              for (; first + 64 <= count; first += 64) {
                for (Index i = 0; i < 64; i += 64 / kBytes<T>)
                  __builtin_prefetch(value + first + i + 4 * kKiB / kBytes<T>);
#pragma omp simd
                for (Index i = 0; i < 64; ++i) test(first + i);
              }
              for (; first < count; ++first) test(first);
            });
          },
          condition.interval);
    }
    return with_simd([words = std::ssize(flags) / 64, flag = flags.data(), marks](auto /*width*/) {
      std::int32_t count = 0;
      for (Index word = 0; word < words; ++word) {
        std::uint64_t all = 0;
#pragma GCC unroll 8
        for (Index byte = 0; byte < 8; ++byte) {
          std::uint64_t eight = 0;
          std::memcpy(&eight, flag + 64 * word + 8 * byte, sizeof(eight));
          all = all >> 8U |
                (eight * 0x0102040810204080U & 0xFFULL << 56U);  // Gathers each byte's low bit.
        }
        marks[word] = all;
        count += std::popcount(all);
      }
      return count;
    });
  }

  void list_marked(const std::uint64_t* marks, Index rows) {
    places.resize(round_up(rows, 64) + 8);
    with_simd([marks, rows, first = places.data()](auto /*width*/) {
      using Eight = Vector<std::uint16_t, 16>::Type;
      std::uint16_t* next = first;
      for (Index row = 0; row < rows; row += 64) {
        std::uint64_t all = marks[row / 64];
        if (all == 0) continue;
        Eight start = Eight{} + static_cast<std::uint16_t>(row);
#pragma GCC unroll 8
        for (int byte = 0; byte < 8; ++byte, all >>= 8U, start += 8) {
          const Eight found = __builtin_bit_cast(Eight, kPlaces[all & 0xFFU]) + start;
          std::memcpy(next, &found, sizeof(found));
          next += std::popcount(all & 0xFFU);
        }
      }
    });
  }
};

class CpuEngine final : public Engine {
 public:
  CpuEngine(Context& context, const Problem& problem)
      : context_(context),
        problem_(problem),
        length_(problem.blocks.block_length),
        workers_(context.workers_within(context.resources().host_memory / 4, 48 * length_)),
        shard_(context.shard(problem.blocks)),
        keeps_marks_(shard_.size() <= context.resources().host_memory),
        marks_(keeps_marks_ ? ceil_div(shard_.size(), 64) : 0),
        is_marked_(ceil_div(shard_.size(), length_)) {}

  void count(Range rows, std::span<std::int32_t> counts) override {
    for_blocks(rows, [&](Range block, Index number, Worker& worker) {
      counts[number] = worker.mark(problem_, block, marks_of(block, worker));
      is_marked_[(block.begin - shard_.begin) / length_] = keeps_marks_ ? 1 : 0;
      // Once for each thread's run of blocks, since all threads share the counter.
      if (number % kRun == 0)
        context_.advance(static_cast<double>(std::min(kRun * length_, rows.end - block.begin)));
    });
  }

  void gather(Range rows, std::span<const std::int32_t> counts, const Kept& kept) override {
    std::vector<Index> starts(counts.size());
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), Index{0});
    for_blocks(rows, [&](Range block, Index number, Worker& worker) {
      const Index count = counts[number];
      if (count == 0) return;
      std::uint64_t* marks = marks_of(block, worker);
      if (is_marked_[(block.begin - shard_.begin) / length_] == 0)
        worker.mark(problem_, block, marks);
      worker.list_marked(marks, block.size());
      const std::uint16_t* places = worker.places.data();
      for (std::size_t c = 0; c < problem_.columns.size(); ++c) {
        const std::byte* stored =
            problem_.column(c)
                .elements(block, std::get<std::vector<std::byte>>(worker.scratch))
                .data();
        with_opaque_type(problem_.column(c).dtype(), [&]<class T>(T /*type*/) {
          const auto* from = reinterpret_cast<const T*>(stored);
          T* to = reinterpret_cast<T*>(kept[c].data()) + starts[number];
          // The processor's own prefetching stops at each page. Sparse rows would gain nothing.
          const Index ahead = 16 * count < length_ ? 0 : 4 * kKiB / kBytes<T>;
#pragma GCC unroll 4
          for (Index i = 0; i < count; ++i) {
            __builtin_prefetch(from + places[i] + ahead);
            to[i] = from[places[i]];
          }
        });
      }
      with_simd([=, indices = reinterpret_cast<Index*>(kept.back().data()) +
                              starts[number]](auto /*width*/) {
        for (Index i = 0; i < count; ++i) indices[i] = block.begin + places[i];
      });
    });
  }

 private:
  static constexpr Index kRun = 8;

  std::uint64_t* marks_of(Range block, Worker& worker) const {
    if (keeps_marks_) return marks_.data() + (block.begin - shard_.begin) / 64;
    worker.bits.resize(length_ / 64);
    return worker.bits.data();
  }

  template <class Visit>
  void for_blocks(Range rows, const Visit& visit) {
    context_.parallel(rows, kRun * length_, static_cast<int>(workers_.size()),
                      [&](Range some, int worker) {
                        for_pieces(some, length_, [&](Range block) {
                          visit(block, (block.begin - rows.begin) / length_, workers_[worker]);
                        });
                      });
  }

  Context& context_;
  const Problem& problem_;
  Index length_;
  std::vector<Worker> workers_;
  Range shard_;
  /// If they fit, the marks of the counting pass spare the second its reading.
  bool keeps_marks_;
  Buffer<std::uint64_t> marks_;
  std::vector<std::uint8_t> is_marked_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Context& context, const Problem& problem) {
  return std::make_unique<CpuEngine>(context, problem);
}

}  // namespace shardrun::filter

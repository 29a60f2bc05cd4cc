// The CPU backend: conditions become a flag for each row, and flags a list of rows, without
// branches.
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <tuple>

#include "filter/problem.hpp"
#include "shardrun/simd.hpp"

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

struct alignas(64) Worker {
  std::tuple<std::vector<float>, std::vector<double>, std::vector<std::int32_t>, std::vector<Index>,
             std::vector<std::uint64_t>, std::vector<std::byte>>
      scratch;
  /// 0 or 1 for each row, and zeros up to a multiple of eight.
  std::vector<std::uint8_t> flags;
  std::vector<std::uint16_t> places;

  void flag(const Problem& problem, Range rows) {
    flags.assign(rows.size(), 1);
    flags.resize(round_up(rows.size(), 8));
    for (const Condition& condition : problem.conditions) {
      std::visit(
          [&]<class T>(Interval<T> interval) {
            const auto values =
                problem.column(condition.column).elements(rows, std::get<std::vector<T>>(scratch));
            with_simd([=, flag = flags.data()](auto /*width*/) {
#pragma omp simd
              for (std::size_t i = 0; i < values.size(); ++i)
                flag[i] &= static_cast<std::uint8_t>(interval.holds(values[i]));
            });
          },
          condition.interval);
    }
  }

  void list_flagged() {
    places.resize(flags.size() + 8);
    with_simd([count = flags.size(), flag = flags.data(), first = places.data()](auto /*width*/) {
      std::uint16_t* next = first;
      for (std::size_t i = 0; i < count; i += 8) {
        std::uint64_t eight = 0;
        std::memcpy(&eight, flag + i, sizeof(eight));
        const std::uint64_t bits =
            eight * 0x0102040810204080U >> 56U;  // Gathers each byte's low bit.
        std::array<std::uint16_t, 8> found = kPlaces[bits];
        for (auto& place : found) place += i;
        std::memcpy(next, found.data(), sizeof(found));
        next += std::popcount(bits);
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
        workers_(context.workers_within(context.resources().memory / 4, 48 * length_)) {}

  void count(Range rows, std::span<std::int32_t> counts) override {
    for_blocks(rows, [&](Range block, Index number, Worker& worker) {
      worker.flag(problem_, block);
      counts[number] = with_simd([&](auto /*width*/) {
        return std::accumulate(worker.flags.begin(), worker.flags.end(), 0);
      });
    });
  }

  void gather(Range rows, std::span<const std::int32_t> counts, const Kept& kept) override {
    std::vector<Index> starts(counts.size());
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), Index{0});
    for_blocks(rows, [&](Range block, Index number, Worker& worker) {
      const Index count = counts[number];
      if (count == 0) return;
      worker.flag(problem_, block);
      worker.list_flagged();
      const std::uint16_t* places = worker.places.data();
      for (std::size_t c = 0; c < problem_.columns.size(); ++c) {
        const std::byte* stored =
            problem_.column(c)
                .elements(block, std::get<std::vector<std::byte>>(worker.scratch))
                .data();
        with_opaque_type(problem_.column(c).dtype(), [&]<class T>(T /*type*/) {
          const auto* from = reinterpret_cast<const T*>(stored);
          T* to = reinterpret_cast<T*>(kept[c].data()) + starts[number];
#pragma GCC unroll 4
          for (Index i = 0; i < count; ++i) to[i] = from[places[i]];
        });
      }
      with_simd([=, indices = reinterpret_cast<Index*>(kept.back().data()) +
                              starts[number]](auto /*width*/) {
        for (Index i = 0; i < count; ++i) indices[i] = block.begin + places[i];
      });
    });
  }

 private:
  template <class Visit>
  void for_blocks(Range rows, const Visit& visit) {
    context_.parallel(rows, 8 * length_, static_cast<int>(workers_.size()),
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
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Context& context, const Problem& problem) {
  return std::make_unique<CpuEngine>(context, problem);
}

}  // namespace shardrun::filter

#include "tones/engine.hpp"

#include <algorithm>
#include <utility>

#include "shardrun/buffer.hpp"
#include "tones/cpu/kernels.hpp"
#include "tones/cpu/methods.hpp"

namespace shardrun::tones {
namespace {

void add_directly(const Task& task) {
  const Index count = task.timing.count;
  const int threads = task.context.resources().threads;
  const Index length = std::min(round_up(ceil_div(count, threads), 8),
                                round_up(ceil_div(kMiB, task.tones.count), 128));
  const Index pieces = ceil_div(count, length);
  const Index all = pieces * task.tones.signals;
  task.context.parallel({0, all}, 1, task.tones.count * count < 32 * kKiB && all < 64 ? 1 : threads,
                        [&](Range one, int /*worker*/) {
                          const Index signal = one.begin / pieces;
                          const Index first = one.begin % pieces * length;
                          best_kernels().direct(
                              task.tones, signal,
                              task.timing.times.subspan(first, std::min(length, count - first)),
                              task.sums + signal * count + first);
                          task.context.advance(task.work / static_cast<double>(all));
                        });
}

class CpuEngine final : public Engine {
 public:
  explicit CpuEngine(Context& context) : context_(context) {}

  void begin(std::span<const double> times, Index signals) override {
    const Index before = std::exchange(size_, std::ssize(times) * signals);
    // Fresh pages each cost two faults, but the threads share those of a large buffer.
    if (sums_.data() != nullptr && size_ == before && size_ <= kMiB) {
      std::fill_n(sums_.data(), size_, 0);
      return;
    }
    release();
    sums_ = Buffer<double>(size_);
  }

  void add(const Timing& timing, const Band& band, const Tones& tones, Index memory,
           double work) override {
    const Task task{context_, timing, band, tones, memory, work, sums_.data()};
    if (band.method == Method::Direct) return add_directly(task);
    band.method == Method::Lattice ? add_by_lattice(task) : add_by_segments(task);
  }

  std::span<double> finish(bool merges) override {
    const std::span sums(sums_.data(), size_);
    if (merges) context_.team().sum(sums);
    return sums;
  }

  void release() noexcept override { sums_ = {}; }

 private:
  Context& context_;
  Buffer<double> sums_;
  Index size_ = 0;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Context& context) {
  return std::make_unique<CpuEngine>(context);
}

}  // namespace shardrun::tones

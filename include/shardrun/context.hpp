#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shardrun/blocks.hpp"
#include "shardrun/console.hpp"
#include "shardrun/gpu.hpp"
#include "shardrun/outputs.hpp"
#include "shardrun/report.hpp"
#include "shardrun/run_state.hpp"
#include "shardrun/team.hpp"

namespace shardrun {

class Checkpoint;

struct Resources {
  int threads = 1;
  /// The cap on working memory: the GPU's with a GPU, otherwise the host's. Equal on all ranks.
  Index memory = 0;
  /// The cap on the host's working memory. Equal on all ranks.
  Index host_memory = 0;
  /// Null on the CPU backend.
  Gpu* gpu = nullptr;
  /// The folder for data that spills out of memory.
  std::string scratch;
  /// Whether the run will have a checkpoint, which does not yet exist while a job plans.
  bool has_checkpoint = false;
  /// Whether the job is prepared for many calls, whose own options it gets only in `Job::take`.
  bool is_prepared = false;

  void set_memory(Index bytes) {
    memory = bytes;
    if (gpu == nullptr) host_memory = bytes;
  }
};

/// One rank's view of a run: all that the runtime lends a job.
class Context {
 public:
  Context(Team& team, Resources resources, Outputs& outputs, Console& console);

  [[nodiscard]] Team& team() const { return team_; }
  [[nodiscard]] bool is_root() const { return team_.is_root(); }
  [[nodiscard]] const Resources& resources() const { return resources_; }
  [[nodiscard]] JobReport& report() { return report_; }

  /// For CUDA code. A run in which no rank calls this is reported as one on CPUs.
  [[nodiscard]] Gpu& use_gpu() const {
    uses_gpu_ = true;
    return *resources_.gpu;
  }

  /// The indices of this rank's blocks.
  [[nodiscard]] Range shard(const Blocks& blocks) const {
    return blocks.indices(blocks.share(team_.rank(), team_.size()));
  }

  /// Refuses the run unless `bytes` fit under the memory cap.
  void require_memory(Index bytes, const std::string& purpose) const;
  /// For a prepared job: it holds so much more of the cap, which the session's other jobs do
  /// without.
  void keep_memory(Index bytes) { kept_bytes_ += bytes; }
  /// For a prepared job that is about to prepare anew: it holds nothing any more.
  void forget_kept_memory() {
    kept_bytes_ = 0;
    ++preparations_;
  }
  /// How many threads can each have `bytes_each` out of `budget`; at least one.
  [[nodiscard]] int workers_within(Index budget, Index bytes_each) const;

  /// How many of a shard's indices, in whole blocks, to take at once if each needs `bytes_each`.
  /// It spends a quarter of the cap at most, and is the same on every rank.
  [[nodiscard]] Index window_length(const Blocks& blocks, Index bytes_each) const;

  /// Calls `visit(piece, worker)` for each piece of `range`, on up to `workers` threads. If some
  /// throw, the earliest piece's error is rethrown.
  void parallel(Range range, Index step, int workers, const std::function<void(Range, int)>& visit);

  /// Notes this rank's shard of `blocks` for the report, and starts a stage whose work is `each`
  /// for each of its indices.
  void begin_stage(std::string name, const Blocks& blocks, Index each = 1) {
    report_.shard = shard(blocks);
    begin_stage(std::move(name),
                static_cast<double>(report_.shard.size()) * static_cast<double>(each));
  }
  /// Starts a stage of the progress bar, which `advance` fills from any thread. `work` is the whole
  /// stage's; a resumed run starts with the share that was done.
  void begin_stage(std::string name, double work);
  void advance(double work) { done_.fetch_add(work, std::memory_order_relaxed); }
  /// Shows progress and notices failed ranks. `parallel` calls it; other long loops should.
  void poll();

  [[nodiscard]] bool outputs_shared() const { return outputs_->shared(); }
  /// Does nothing except on the root.
  void declare(const std::string& name, DType dtype, const Shape& shape);

  /// Writes `values` from element `first` of an output. Not for worker threads.
  template <class T>
  void write(const std::string& name, Index first, std::span<const T> values) {
    write_bytes(name, first * kBytes<T>, std::as_bytes(values));
  }
  /// Where to work out such values of a declared output: in their final place if that is this
  /// rank's memory, which leaves `write` nothing to copy, and otherwise in `spare`.
  template <class T>
  T* place_for(const std::string& name, Index first, Index count, T* spare) {
    std::byte* room =
        is_root() && count > 0
            ? outputs_->room_for(name, {first * kBytes<T>, (first + count) * kBytes<T>})
            : nullptr;
    return room != nullptr ? reinterpret_cast<T*>(room) : spare;
  }
  [[nodiscard]] double write_seconds() const { return write_seconds_; }

  /// Values that last for one run. A checkpoint saves the root's, and restores them on every rank.
  template <class T>
  std::vector<T>& state(const std::string& name) {
    return run_state_.get<T>(name);
  }
  /// The same, for what only the root builds up, such as a merged result. Other ranks start empty.
  template <class T>
  std::vector<T>& root_state(const std::string& name) {
    if (is_root()) return state<T>(name);
    run_state_.erase(name);  // This rank's restored copy.
    return state<T>("unsaved " + name);
  }
  /// One value that the root builds up over a run, such as a count. It starts as T().
  template <class T>
  T& total(const std::string& name) {
    auto& values = root_state<T>(name);
    values.resize(1);
    return values.front();
  }
  /// A choice that a run makes once: `fresh`, unless a resumed run had already made it.
  bool choice(const std::string& name, bool fresh) {
    auto& made = state<Index>(name);
    made.resize(1, fresh ? 1 : 0);
    return made.front() != 0;
  }
  /// Makes the sweep with this name unfinished again. `iterate` does that by itself.
  void restart(const std::string& sweep) {
    finished(sweep).clear();
    passes_.begun.erase(sweep);
  }

  /// For state that only grows, and may outgrow memory: adds to a stream in the checkpoint, if any.
  void remember(const std::string& stream, std::span<const std::byte> bytes);
  /// On the root, what earlier runs added to the stream.
  [[nodiscard]] std::vector<std::span<const std::byte>> recall(const std::string& stream) const;

  /// Null without `--checkpoint`.
  [[nodiscard]] Checkpoint* checkpoint() const { return checkpoint_; }

  // The runtime's own.
  struct Pace {
    Index blocks = 1;
    double quickest = 1e9;
  };
  Pace& pace(const std::string& sweep) { return paces_[sweep]; }
  std::vector<Range>& finished(const std::string& sweep) { return state<Range>("done " + sweep); }
  /// Notes the progress in the state, for `begin_stage` in a later run.
  void save_progress();
  /// A resumed run knows a pass by its name, and by how many of that name came before.
  struct PassCounts {
    std::map<std::string, Index> begun;
    /// Within a step of `iterate`, what forgets each pass that the step has begun.
    std::optional<std::map<std::string, std::function<void()>>> forgetters;
    /// Whether that step must not use what an earlier run had left of it.
    bool starts_afresh = false;
  };
  PassCounts& passes() { return passes_; }
  /// Starts afresh, for another run of the same job under this cap.
  void begin_run(Outputs& outputs, Console& console, Index memory);
  [[nodiscard]] Index kept_bytes() const { return kept_bytes_; }
  [[nodiscard]] Index preparations() const { return preparations_; }
  [[nodiscard]] bool uses_gpu() const { return uses_gpu_; }
  RunState& run_state() { return run_state_; }
  void set_checkpoint(Checkpoint* checkpoint) { checkpoint_ = checkpoint; }
  /// `poll` calls this, until it is replaced.
  void set_interruption(std::function<void()> check) { interruption_ = std::move(check); }

  /// Collective: the next line from the console, on every rank.
  std::optional<std::string> next_request();
  /// Does nothing except on the root.
  void reply(const std::string& line);

 private:
  void write_bytes(const std::string& name, Index offset, std::span<const std::byte> bytes);

  Team& team_;
  Resources resources_;
  Outputs* outputs_;
  Console* console_;
  JobReport report_;
  std::string stage_;
  double work_ = 0;
  std::atomic<double> done_ = 0;
  std::chrono::steady_clock::time_point next_poll_;
  double write_seconds_ = 0;
  RunState run_state_;
  std::map<std::string, Pace> paces_;
  PassCounts passes_;
  Index kept_bytes_ = 0;
  Index preparations_ = 1;
  mutable bool uses_gpu_ = false;
  Checkpoint* checkpoint_ = nullptr;
  std::function<void()> interruption_;
};

/// A job's engine for this run's backend. Both makers take the context and the `inputs`.
template <class OnCpu, class Function, class... Inputs>
auto make_engine(const OnCpu& on_cpu, GpuEntry<Function> on_gpu, Context& context,
                 const Inputs&... inputs) {
  if (context.resources().gpu == nullptr) return on_cpu(context, inputs...);
  return decltype(on_cpu(context, inputs...))(on_gpu(context, inputs...));
}

}  // namespace shardrun

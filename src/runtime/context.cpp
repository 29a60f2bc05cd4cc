#include "shardrun/context.hpp"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <mutex>

#include "runtime/checkpoint.hpp"

namespace shardrun {

Context::Context(Team& team, Resources resources, Outputs& outputs, Console& console)
    : team_(team), resources_(std::move(resources)), outputs_(&outputs), console_(&console) {}

void Context::begin_run(Outputs& outputs, Console& console, Index memory) {
  outputs_ = &outputs;
  console_ = &console;
  resources_.set_memory(memory);
  run_state_ = {};
  passes_ = {};
}

void Context::require_memory(Index bytes, const std::string& purpose) const {
  if (bytes > resources_.memory) {
    refuse("{} needs {} on each rank, and the cap is {}; raise --memory", purpose,
           format_size(bytes), format_size(resources_.memory));
  }
}

int Context::workers_within(Index budget, Index bytes_each) const {
  return static_cast<int>(
      std::clamp<Index>(budget / std::max<Index>(bytes_each, 1), 1, resources_.threads));
}

Index Context::window_length(const Blocks& blocks, Index bytes_each) const {
  const Index most = resources_.gpu != nullptr ? 256 * kMiB : 16 * kMiB;
  const Index budget = std::min(std::min(resources_.memory, resources_.host_memory) / 4, most);
  const Index count = budget / std::max<Index>(blocks.block_length * bytes_each, 1);
  return std::max<Index>(std::min(count, blocks.share(0, team_.size()).size()), 1) *
         blocks.block_length;
}

void Context::parallel(Range range, Index step, int workers,
                       const std::function<void(Range, int)>& visit) {
  std::atomic<Index> next = range.begin;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  Index failed_at = range.end;
  const auto work = [&](int worker) {
    for (Index begin = next.fetch_add(step); begin < range.end; begin = next.fetch_add(step)) {
      try {
        visit({begin, std::min(begin + step, range.end)}, worker);
        if (worker == 0) poll();
      } catch (...) {
        next = range.end;
        const std::scoped_lock lock(failure_mutex);
        if (begin < failed_at) failure = std::current_exception();
        failed_at = std::min(failed_at, begin);
      }
    }
  };
  if (workers == 1 || range.size() <= step) {
    work(0);
  } else {
#pragma omp parallel num_threads(workers)
    work(omp_get_thread_num());
  }
  if (failure) std::rethrow_exception(failure);
}

void Context::begin_stage(std::string name, double work) {
  stage_ = std::move(name);
  work_ = work;
  const bool resumes = checkpoint_ != nullptr && std::ranges::equal(state<char>("stage"), stage_);
  done_ = resumes && !state<double>("progress").empty() ? work * state<double>("progress")[0] : 0;
}

void Context::save_progress() {
  state<char>("stage").assign(stage_.begin(), stage_.end());
  state<double>("progress") = {work_ > 0 ? done_ / work_ : 0};
}

void Context::poll() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_poll_) return;
  next_poll_ = now + std::chrono::milliseconds(50);
  team_.poll();
  if (interruption_) interruption_();
  console_->poll();
  if (is_root() && work_ > 0) console_->progress(stage_, std::min(done_ / work_, 1.0));
}

void Context::declare(const std::string& name, DType dtype, const Shape& shape) {
  if (!is_root()) return;
  const Stopwatch watch;
  outputs_->declare(name, dtype, shape);
  if (checkpoint_ != nullptr) checkpoint_->declare(name, dtype, shape);
  write_seconds_ += watch.seconds();
}

void Context::write_bytes(const std::string& name, Index offset, std::span<const std::byte> bytes) {
  const Stopwatch watch;
  const Range all{offset, offset + std::ssize(bytes)};
  std::byte* room = all.empty() ? nullptr : outputs_->room_for(name, all);
  if (room == nullptr) {
    outputs_->write(name, offset, bytes);
  } else if (room != bytes.data()) {
    // Most of the cost is the first touch of each huge page.
    parallel({0, all.size()}, 2 * kMiB, resources_.threads, [&](Range some, int /*worker*/) {
      std::copy_n(&bytes[some.begin], some.size(), room + some.begin);
    });
  }
  if (checkpoint_ != nullptr && !bytes.empty())
    checkpoint_->log({Checkpoint::kOutputPrefix + name, offset, bytes});
  write_seconds_ += watch.seconds();
}

void Context::remember(const std::string& stream, std::span<const std::byte> bytes) {
  if (checkpoint_ != nullptr) checkpoint_->log({"stream " + stream, 0, bytes});
}

std::vector<std::span<const std::byte>> Context::recall(const std::string& stream) const {
  if (checkpoint_ == nullptr) return {};
  return checkpoint_->logged("stream " + stream);
}

std::optional<std::string> Context::next_request() {
  std::string marked;  // Empty at the end of input, so a line gets a mark.
  if (is_root()) {
    if (const auto line = console_->next_request()) marked = '>' + *line;
  }
  team_.broadcast(marked);
  if (marked.empty()) return std::nullopt;
  return marked.substr(1);
}

void Context::reply(const std::string& line) {
  if (is_root()) console_->reply(line);
}

}  // namespace shardrun

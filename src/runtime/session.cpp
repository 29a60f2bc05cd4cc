#include "runtime/session.hpp"

#include <algorithm>
#include <bit>

#include "runtime/gpu_arrays.hpp"
#include "runtime/scope_exit.hpp"
#include "runtime/sharded.hpp"

namespace shardrun {

SessionState::SessionState(std::shared_ptr<Team> ranks, Settings given, bool may_use_gpu)
    : team(std::move(ranks)), settings(std::move(given)) {
  team->together([&] { place(*team, settings, may_use_gpu, placement); });
  if (placement.gpu) placement.gpu->leave();
}

void SessionState::alone(const std::function<void()>& work) {
  const std::scoped_lock lock(turn_);
  if (!placement.gpu) return work();
  ++depth_;
  const ScopeExit leaver([&] {
    if (--depth_ == 0) placement.gpu->leave();
  });
  work();
}

void SessionState::together(const std::function<void()>& work, Step step) {
  alone([&] {
    const bool is_outermost = !server || !server->is_in_call();
    const ScopeExit ender([&] {
      if (is_outermost && server && server->is_in_call()) server->end_call();
    });
    team->together([&] {
      // A barrier too, so all ranks are sure to end the server's call.
      const double highest = team->max(std::to_underlying(step));
      if (server) server->begin_call();
      if (step == Step::Join && highest > std::to_underlying(step))
        refuse("rank {} shards an array that another does not; shard the same on all",
               team->rank());
      if (placement.gpu) placement.gpu->enter();
      work();
    });
  });
}

void SessionState::call(const std::function<void()>& work, Step step) {
  const std::scoped_lock lock(turn_);
  try {
    together(work, step);
  } catch (const Error& error) {
    // An outer `together` must see that all ranks already know of it.
    if (error.cause() && !team->is_within_together()) std::rethrow_exception(error.cause());
    throw;
  }
}

Resources SessionState::resources_for(const JobSpec& spec) const {
  Resources resources = placement.resources;
  if (resources.gpu != nullptr && !spec.uses_gpu) {
    resources.gpu = nullptr;
    resources.set_memory(settings.memory > 0 ? settings.memory : resources.host_memory);
    return resources;
  }
  resources.set_memory(std::max<Index>(resources.memory - kept_bytes, 0));
  return resources;
}

Arguments SessionState::staged(Arguments resolved, const JobSpec& spec) const {
  const bool uses_gpu = placement.gpu && spec.uses_gpu;
  stage_inputs(resolved, spec.options,
               uses_gpu ? std::optional(placement.gpu_info.ordinal) : std::nullopt);
  if (server) team->barrier();  // No rank may fetch what another's GPU is still writing.
  return resolved;
}

Index SessionState::checks_for(const Context& context, std::uint64_t earlier) const {
  // On a GPU the calls 1, 2, 4 and so on are checked, and then one in so many.
  constexpr std::uint64_t kCallsPerCheck = 1024;
  const bool is_due = std::has_single_bit(earlier + 1) || earlier % kCallsPerCheck == 0;
  return std::max<Index>(settings.checks, is_due && context.resources().gpu != nullptr ? 1 : 0);
}

std::function<void()> SessionState::cancellation() const {
  if (settings.stop == nullptr) return nullptr;
  return [stop = settings.stop] {
    if (*stop) throw Error(Status::Stopped, "the call was cancelled");
  };
}

Session::Session(const Settings& settings) : Session(std::make_shared<Team>(), settings) {}

Session::Session(Team& team, const Settings& settings) : Session(borrowed(team), settings) {}

Session::Session(std::shared_ptr<Team> team, const Settings& settings)
    : state_(std::make_shared<SessionState>(std::move(team), settings, true)) {}

Array Session::join(const Array& own_rows) const {
  Array joined = own_rows;
  state_->call(
      [&] {
        if (own_rows.shape().empty())
          refuse("{} is a single number, and has no rows to shard", own_rows.name());
        if (size() == 1) return;
        if (!state_->server) state_->server = std::make_shared<ShardServer>(*state_->team);
        joined = join_rows(*state_->team, state_->server, own_rows);
      },
      SessionState::Step::Join);
  return joined;
}

void Session::together(const std::function<void()>& work) const {
  state_->call(work, SessionState::Step::Any);
}

int Session::rank() const {
  return state_->team->rank();
}

int Session::size() const {
  return state_->team->size();
}

Backend Session::backend() const {
  return state_->placement.gpu ? Backend::Cuda : Backend::Cpu;
}

}  // namespace shardrun

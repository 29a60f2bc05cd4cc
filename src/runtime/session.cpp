#include "runtime/session.hpp"

#include <algorithm>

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
  const std::unique_ptr<SessionState, void (*)(SessionState*)> leaver(this, [](SessionState* self) {
    if (--self->depth_ == 0) self->placement.gpu->leave();
  });
  work();
}

void SessionState::together(const std::function<void()>& work) {
  alone([&] {
    team->together([&] {
      if (placement.gpu) placement.gpu->enter();
      work();
    });
  });
}

void SessionState::call(const std::function<void()>& work) {
  const std::scoped_lock lock(turn_);
  try {
    together(work);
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
    if (settings.memory > 0) resources.host_memory = settings.memory;
    resources.memory = resources.host_memory;
    return resources;
  }
  resources.memory = std::max<Index>(resources.memory - kept_bytes, 0);
  if (resources.gpu == nullptr) resources.host_memory = resources.memory;
  return resources;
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

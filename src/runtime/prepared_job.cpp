#include <algorithm>
#include <bit>

#include "runtime/inputs.hpp"
#include "runtime/recheck.hpp"
#include "runtime/session.hpp"

namespace shardrun {
namespace {

/// On a GPU the calls 1, 2, 4 and so on are checked on the host, and then one in so many.
constexpr std::uint64_t kCallsPerCheck = 1024;

/// Collective: gives the other ranks the root's outputs.
void share(Team& team, MemoryOutputs& outputs) {
  if (team.size() == 1) return;
  // A line for each name, and for each the type, the number of axes and the shape.
  std::string names;
  std::vector<Index> forms;
  for (const std::string& name : outputs.names()) {
    const Array array = outputs.read(name);
    names += name + '\n';
    forms.append_range(Shape{array.dtype().kind, array.dtype().bytes, std::ssize(array.shape())});
    forms.append_range(array.shape());
  }
  team.broadcast(names);
  team.broadcast(forms);
  std::size_t start = 0;
  for (std::span rest(forms); !rest.empty(); rest = rest.subspan(3 + rest[2])) {
    const std::string name = names.substr(start, names.find('\n', start) - start);
    start += name.size() + 1;
    const DType dtype{static_cast<char>(rest[0]), static_cast<int>(rest[1])};
    const Shape shape(std::from_range, rest.subspan(3, rest[2]));
    const Index bytes = element_count(shape) * dtype.bytes;
    outputs.declare(name, dtype, shape);
    team.broadcast_into({outputs.room_for(name, {0, bytes}), static_cast<std::size_t>(bytes)});
  }
}

}  // namespace

class PreparedJob::State {
 public:
  State(std::shared_ptr<SessionState> session, JobSpec spec)
      : session_(std::move(session)), spec_(std::move(spec)) {
    const auto [per_call, end] = std::ranges::stable_partition(
        spec_.options, [](const Option& option) { return !option.is_per_call; });
    call_options_.assign(per_call, end);
    spec_.options.erase(per_call, end);
  }

  ~State() {
    session_->alone([&] {
      try {
        if (session_->placement.gpu) session_->placement.gpu->enter();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a broken GPU has nothing to free
      }
      job_.reset();
      session_->kept_bytes -= kept_bytes_;
    });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  void prepare(const Arguments& given) {
    if (call_options_.empty()) refuse("{} has nothing to prepare; use Session::run", spec_.name);
    session_->call([&] {
      Resources resources = session_->resources_for(spec_);
      resources.has_checkpoint = false;
      resources.is_kept = true;
      // An index would take it all, and leave nothing for the session's other calls.
      resources.memory -= std::min(resources.memory / 4, 256 * kMiB);
      if (resources.gpu == nullptr) resources.host_memory = resources.memory;
      label_ = fmt::format("{} (prepared job {})", spec_.name, ++session_->prepared_count);
      Team& team = *session_->team;
      context_.emplace(team, resources, no_outputs_, silent_);
      context_->set_interruption(session_->cancellation());
      job_ = spec_.plan(*context_, resolved(given, spec_.options));
      job_->prepare();
      kept_bytes_ = static_cast<Index>(team.max(static_cast<double>(context_->kept_bytes())));
      session_->kept_bytes += kept_bytes_;
    });
  }

  MemoryOutputs call(const Arguments& given) {
    MemoryOutputs outputs;
    const auto work = [&] {
      const std::unique_ptr<Job, void (*)(Job*)> releaser(job_.get(),
                                                          [](Job* job) { job->release(); });
      const Settings& settings = session_->settings;
      if (const auto cancel = session_->cancellation()) cancel();
      context_->begin_run(outputs, session_->resources_for(spec_).memory + kept_bytes_);
      job_->take(resolved(given, call_options_));
      job_->run();
      const bool is_due = std::has_single_bit(calls_ + 1) || calls_ % kCallsPerCheck == 0;
      if (settings.checks > 0 || (is_due && context_->resources().gpu != nullptr))
        recheck(*job_, *session_->team, outputs, std::max<Index>(settings.checks, 1), 0);
      share(*session_->team, outputs);
    };
    session_->alone([&] {
      session_->call(work);
      ++calls_;  // Only now do all ranks agree that there was such a call.
    });
    return outputs;
  }

 private:
  Arguments resolved(const Arguments& given, const std::vector<Option>& options) {
    Arguments arguments = given.resolve(options, context_->resources().threads);
    require_same_on_all_ranks(*session_->team, options, arguments, label_);
    return arguments;
  }

  std::shared_ptr<SessionState> session_;
  /// Without the options of a call.
  JobSpec spec_;
  std::vector<Option> call_options_;
  /// Tells it from the session's other jobs.
  std::string label_;
  MemoryOutputs no_outputs_;
  Console silent_;
  std::optional<Context> context_;
  std::unique_ptr<Job> job_;
  Index kept_bytes_ = 0;
  std::uint64_t calls_ = 0;
};

PreparedJob::PreparedJob(const Session& session, const JobSpec& spec, const Arguments& arguments)
    : state_(std::make_shared<State>(session.state_, spec)) {
  state_->prepare(arguments);
}

MemoryOutputs PreparedJob::call(const Arguments& arguments) const {
  return state_->call(arguments);
}

}  // namespace shardrun

#include "shardrun/run.hpp"

#include <omp.h>
#include <sys/resource.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/checkpoint.hpp"
#include "runtime/fingerprint.hpp"
#include "runtime/host.hpp"
#include "runtime/inputs.hpp"
#include "runtime/placement.hpp"
#include "runtime/recheck.hpp"
#include "runtime/report.hpp"
#include "runtime/stopwatch.hpp"

namespace shardrun {
namespace {

/// Linux keeps no peak of anonymous memory apart from mapped files, so it is sampled.
class PeakMemory {
 public:
  Index sample() {
    const Index now = anonymous_memory();
    const std::scoped_lock lock(mutex_);
    return peak_ = std::max(peak_, now);
  }

 private:
  void watch(const std::stop_token& stop) {
    std::mutex sleep_mutex;
    std::unique_lock lock(sleep_mutex);
    std::condition_variable_any sleeper;
    while (!sleeper.wait_for(lock, stop, std::chrono::milliseconds(100),
                             [&] { return stop.stop_requested(); })) {
      sample();
    }
  }

  std::mutex mutex_;
  Index peak_ = 0;
  std::jthread watcher_{[this](const std::stop_token& stop) { watch(stop); }};
};

Seconds slowest(const std::vector<RankReport>& ranks) {
  Seconds most = ranks.front().seconds;
  for (const RankReport& rank : ranks) {
    for (const auto phase :
         {&Seconds::load, &Seconds::prepare, &Seconds::check, &Seconds::write, &Seconds::total}) {
      most.*phase = std::max(most.*phase, rank.seconds.*phase);
    }
    for (std::size_t run = 0; run < most.runs.size(); ++run) {
      most.runs[run] = std::max(most.runs[run], rank.seconds.runs[run]);
      most.computing[run] = std::max(most.computing[run], rank.seconds.computing[run]);
    }
  }
  return most;
}

/// OpenMP ends the process if it cannot make its threads, as where their stacks pass `ulimit -v`.
void require_threads(int count) {
  rlimit limit{};
  if (count <= 1 || getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
  try {
    std::vector<std::jthread> threads(count);
    for (std::jthread& thread : threads) thread = std::jthread([] {});
  } catch (const std::system_error& error) {
    refuse("cannot start {} threads: {}; lower --threads, or raise `ulimit -v`", count,
           error.code().message());
  }
}

}  // namespace

const char* version() {
  return SHARDRUN_VERSION;
}

Report run_job(const JobSpec& spec, const Arguments& arguments, const Settings& settings,
               Team& team, Outputs& outputs, Console* console,
               const std::function<void(const Job&, Context&)>& finish) {
  Report report;
  const Stopwatch whole;
  PeakMemory peak;
  // Before the cards are opened, which takes seconds, so that a mistake is refused at once.
  team.together([&] {
    const int threads =
        settings.threads > 0 ? settings.threads : std::max(omp_get_num_procs() / team.size(), 1);
    require_threads(threads);
    report.arguments = arguments.resolve(spec.options, threads);
    require_same_on_all_ranks(team, report.arguments);
  });
  with_placement(team, settings, spec.uses_gpu, [&](const Placement& placement) {
    Console silent;
    Console& user = console != nullptr ? *console : silent;
    Context context(team, placement.resources, outputs, user);
    const auto job = spec.plan(context, report.arguments);
    std::optional<Checkpoint> checkpoint;
    if (!settings.checkpoint.empty()) {
      if (settings.repeat > 1) refuse("--repeat is for timing; leave out --checkpoint");
      // Until the run starts there is nothing new to save, so a stop waits for it only briefly.
      context.set_interruption([&] {
        if (settings.stop != nullptr && *settings.stop && whole.seconds() > 1)
          throw_stopped(settings.checkpoint);
      });
      if (team.is_root() && has_checkpoint(settings.checkpoint))
        user.note(
            fmt::format("resuming from {}, once the inputs are checked", settings.checkpoint));
      checkpoint.emplace(context, settings, fingerprint(context, spec, report.arguments));
      context.set_checkpoint(&*checkpoint);
      report.resumed = checkpoint->was_resumed();
    }
    Seconds seconds;
    seconds.load = whole.seconds();

    double merging = 0;
    const auto time = [&](const std::function<void()>& phase) {
      team.roll_call();
      const double written = context.write_seconds();
      const double merged = team.merge_seconds();
      const Stopwatch watch;
      phase();
      merging = team.merge_seconds() - merged;
      const double taken = watch.seconds() - (context.write_seconds() - written);
      peak.sample();
      return taken;
    };
    const bool computes = !checkpoint || !checkpoint->was_finished();
    seconds.prepare = time([&] {
      if (computes) job->prepare();
    });
    context.set_interruption({});
    for (Index run = 0; run < settings.repeat; ++run) {
      if (run > 0) context.run_state() = {};
      seconds.runs.push_back(time([&] {
        if (computes) job->run();
      }));
      seconds.computing.push_back(std::max(seconds.runs.back() - merging, 0.0));
    }
    require_unchanged(report.arguments);
    context.begin_stage("", 0);
    if (computes && (placement.gpu || settings.checks > 0)) {
      seconds.check = time([&] {
        report.checks =
            recheck(*job, team, outputs, std::max<Index>(settings.checks, 1), whole.seconds());
      });
    }
    if (settings.finds_tolerance && team.is_root()) report.tolerance = job->tolerance();
    const auto finish_on_root = [&] {
      if (finish && team.is_root()) finish(*job, context);
    };
    seconds.write = context.write_seconds() + time([&] {
                      checkpoint ? checkpoint->while_finishing(finish_on_root) : finish_on_root();
                    });
    seconds.total = whole.seconds();

    report.job = spec.name;
    report.backend = placement.gpu ? "cuda" : "cpu";
    report.backend_reason = placement.backend_reason;
    report.merge = placement.merge;
    report.memory = placement.resources.memory;
    report.ranks = exchange_reports(
        team, {placement.host, placement.device, placement.resources.threads, peak.sample(),
               placement.gpu ? placement.gpu->peak_bytes() : 0, seconds, context.findings(),
               placement.gpu ? placement.shares_card : placement.lacks_cores});
    report.seconds = slowest(report.ranks);
  });
  return report;
}

}  // namespace shardrun

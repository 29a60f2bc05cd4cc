// `scale`: one launch, in which ever more of the ranks run a job while the rest sleep.
#include <fmt/format.h>

#include <filesystem>
#include <iostream>
#include <set>

#include "cli/command_line.hpp"
#include "cli/launch.hpp"
#include "cli/result_folder.hpp"
#include "cli/scaling.hpp"
#include "cli/terminal.hpp"
#include "cli/tool.hpp"
#include "io/file.hpp"
#include "io/numpy/npy_outputs.hpp"
#include "io/tables.hpp"
#include "io/text.hpp"
#include "runtime/placement.hpp"
#include "runtime/self_test.hpp"

namespace shardrun::cli {
namespace {

std::set<int> counts_in(const std::string& list) {
  std::set<int> counts;
  for (std::string_view rest = list; !rest.empty();) {
    const Arguments one{{"ranks", std::string(trim(take_until(rest, ',')))}};
    counts.insert(static_cast<int>(
        one.resolve({count_option("ranks", "", "", 1, 1'000'000)}).get<Index>("ranks")));
  }
  return counts;
}

/// The job's inputs, with those in `names` cut to `part` of `whole` of their rows.
Arguments cut(const Command& job, const std::string& names, Index part, Index whole) {
  Arguments arguments = job.arguments.resolve(job.spec->options);
  const auto shorter = [&](const Array& array) {
    return array.first_rows(array.rows() * part / whole);
  };
  for (std::string_view rest = names; !rest.empty();) {
    const std::string name(take_until(rest, ','));
    if (arguments.holds<Array>(name)) {
      arguments.set(name, shorter(arguments.get<Array>(name)));
    } else if (arguments.holds<NamedArrays>(name)) {
      NamedArrays arrays = arguments.get<NamedArrays>(name);
      for (auto& named : arrays) named.second = shorter(named.second);
      arguments.set(name, arrays);
    } else {
      refuse("--weak needs the names of the job's array options, such as gallery; '{}' is none",
             excerpt(name));
    }
  }
  return arguments;
}

class Scaler {
 public:
  Scaler(const ToolCall& call, const Command& job, const std::set<int>& counts, Team& team)
      : job_(job),
        counts_(counts),
        team_(team),
        weak_(call.arguments.has("weak") ? call.arguments.get<std::string>("weak") : ""),
        settings_(settings_of(job.common)),
        folder_(team, call.arguments.get<std::string>("out"), call.arguments.flag("overwrite"),
                input_files(job)) {
    settings_.repeat = call.arguments.get<Index>("repeat");
    settings_.finds_tolerance = true;
    settings_.scratch = folder_.scratch();
    // Every point gets what a rank has when all of them run.
    with_placement(team, settings_, job.spec->uses_gpu, [&](const Placement& placement) {
      settings_.backend = placement.gpu ? Backend::Cuda : Backend::Cpu;
      settings_.threads = placement.resources.threads;
      settings_.memory = placement.resources.memory;
      study_.is_weak = !weak_.empty();
      study_.title = fmt::format("{} scaling of {}: {} for each rank",
                                 study_.is_weak ? "Weak" : "Strong", job.spec->name,
                                 placement.gpu ? "one " + placement.gpu_info.name
                                               : counted(settings_.threads, "CPU thread"));
    });
  }

  void measure() {
    const int first = *counts_.begin();
    const int last = *counts_.rbegin();
    // This run also brings the inputs into the page cache, for all points alike.
    NpyOutputs reference = outputs_in("reference");
    run(last, first, 1, reference);
    for (const int ranks : counts_) {
      NpyOutputs outputs = outputs_in("latest");
      const Report report = run(ranks, ranks, settings_.repeat, outputs);
      if (!team_.is_root()) continue;
      add_point(report);
      for (const std::string& name : outputs.names()) {
        const auto place =
            study_.is_weak && ranks != first
                ? std::nullopt
                : first_difference(outputs.read(name), reference.read(name), report.tolerance);
        if (place)
          fail("{} and {} ranks give different {}: {}; run `shardrun doctor` on these nodes", ranks,
               last, name, *place);
        std::filesystem::remove(outputs.path(name));
      }
    }
    if (team_.is_root()) store();
  }

 private:
  NpyOutputs outputs_in(const char* name) const {
    const std::string path = folder_.scratch() + "/" + name;
    if (team_.is_root()) std::filesystem::create_directory(path);
    return {path, folder_.is_shared()};
  }

  /// On the inputs of the point with `size` ranks.
  Report run(int ranks, int size, Index repeat, Outputs& outputs) const {
    Report report;
    Settings settings = settings_;
    settings.repeat = repeat;
    team_.on_first(ranks, [&](Team& some) {
      report = run_job(*job_.spec,
                       study_.is_weak ? cut(job_, weak_, size, *counts_.rbegin()) : job_.arguments,
                       settings, some, outputs);
    });
    return report;
  }

  void add_point(const Report& report) {
    const Seconds& seconds = report.seconds;
    const auto best = std::ranges::min_element(seconds.runs) - seconds.runs.begin();
    const Point point{std::ssize(report.ranks),
                      seconds.load + seconds.prepare,
                      seconds.computing[best],
                      seconds.runs[best] - seconds.computing[best],
                      seconds.write / static_cast<double>(seconds.runs.size()),
                      std::ranges::any_of(report.ranks, &RankReport::is_oversubscribed)};
    study_.points.push_back(point);
    reports_.push_back(report);
    if (!job_.common.flag("quiet"))
      std::cerr << fmt::format("{}: {:.3g} s\n", counted(point.ranks, "rank"), point.run());
  }

  void store() {
    const auto fill = [&](Table& table) { study_.tabulate(table); };
    write_csv(folder_.staging() / "scaling.csv", fill);
    folder_.add("scaling.svg", study_.to_svg());
    for (const Report& report : reports_)
      folder_.add(fmt::format("report-{}.json", report.ranks.size()), report.to_json());
    folder_.commit(reports_.back());
    Terminal(true).print(fill, '\t');
    if (job_.common.flag("quiet")) return;
    std::cerr << (study_.is_weak
                      ? "the smallest problem's results agree on the fewest and the most ranks\n"
                      : "the results agree on all rank counts\n");
  }

  const Command& job_;
  std::set<int> counts_;
  Team& team_;
  std::string weak_;
  Settings settings_;
  ResultFolder folder_;
  Study study_;
  std::vector<Report> reports_;
};

void run_study(const ToolCall& call, Team& team) {
  const std::set<int> counts = counts_in(call.arguments.get<std::string>("ranks"));
  if (call.rest.empty())
    refuse("name the job after --, as in `scale --ranks 1,2 --out DIR -- search …`");
  const Command job = parse_command_line(call.program, call.rest, call.jobs);
  if (job.entry == nullptr || !job.text.empty()) refuse("scale needs a job after --");
  if (job.common.has("out") || job.common.has("checkpoint") || job.common.get<Index>("repeat") > 1)
    refuse("give --out and --repeat to scale, before the --, and leave out --checkpoint");
  const int most = *counts.rbegin();
  if (team.size() == 1 && most > 1 && own_tasks().launcher == Launcher::None)
    relaunch(most, call.words);
  if (team.size() < most)
    refuse("--ranks goes up to {0}, and only {1} were started; start {0}", most, team.size());
  team.on_first(most, [&](Team& all) { Scaler(call, job, counts, all).measure(); });
}

}  // namespace

Tool scale_tool() {
  return {{"scale",
           "Time the job after -- on several rank counts, check that they agree, and plot it",
           {"shardrun scale --ranks 1,2,4,8 --out study -- search --gallery g.npy --queries q.npy",
            "shardrun scale --ranks 1,2,4,8 --weak gallery --out study -- search --gallery g.npy "
            "--queries q.npy"},
           {{"ranks", Kind::Text, "LIST", "The rank counts to time, such as 1,2,4", "", true},
            {"out", Kind::Path, "DIR", "The folder for scaling.csv, scaling.svg and the reports",
             "", true},
            {"weak", Kind::Text, "OPTIONS",
             "Weak scaling: the largest rank count gets all of these inputs, and smaller ones a "
             "part in proportion"},
            count_option("repeat", "Take the best of this many runs", "3", 1, 1'000'000),
            common_options({"overwrite"}).front()}},
          run_study};
}

}  // namespace shardrun::cli

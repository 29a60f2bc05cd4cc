#include "cli/execute.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "cli/launch.hpp"
#include "cli/result_folder.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"
#include "io/file.hpp"
#include "io/formats.hpp"
#include "io/numpy/npy_outputs.hpp"
#include "io/tables.hpp"
#include "io/vecs/ground_truth.hpp"

namespace shardrun::cli {
namespace {

namespace fs = std::filesystem;

using Fill = std::function<void(Table&)>;

/// Wraps `fill` so that writing a long table can be stopped, and notices failed ranks.
Fill polling(Context& context, Fill fill) {
  struct Polling final : Table {
    Polling(Context& given, Table& inner) : context(given), table(inner) {}
    void header(const std::vector<std::string>& columns) override { table.header(columns); }
    bool row(std::span<const Cell> cells) override {
      unpolled += std::ssize(cells);
      if (unpolled > 4 * kKiB) {
        unpolled = 0;
        context.poll();
      }
      return table.row(cells);
    }

    Context& context;
    Table& table;
    Index unpolled = 0;
  };
  return [&context, fill = std::move(fill)](Table& table) {
    Polling wrapped(context, table);
    fill(wrapped);
  };
}

void store(const Job& job, Context& context, const NpyOutputs& outputs, const fs::path& folder,
           bool as_csv) {
  if (!job.table_name().empty() && (as_csv || job.table_is_needed())) {
    write_csv(folder / (job.table_name() + ".csv"),
              polling(context, [&](Table& table) { job.present(outputs, table); }));
  }
  if (!as_csv) return;
  for (const std::string& name : outputs.names()) {
    write_csv(folder / (name + ".csv"),
              polling(context, [&](Table& table) { tabulate(name, outputs.read(name), table); }));
    fs::remove(outputs.path(name));
  }
}

void store_ground_truth(Context& context, const NpyOutputs& outputs, const fs::path& folder) {
  const bool is_flat = std::ranges::contains(outputs.names(), "offsets");
  write_ground_truth(folder / "ground_truth.ibin", outputs.read("indices"), outputs.read("scores"),
                     is_flat ? outputs.read("offsets") : Array(),
                     std::get<std::string>(context.report().details.at("metric")) == "l2");
  for (const std::string& name : outputs.names()) fs::remove(outputs.path(name));
}

/// Read back, a CSV file has two axes.
void require_flat(const NpyOutputs& outputs) {
  for (const std::string& name : outputs.names()) {
    if (const Shape shape = outputs.read(name).shape(); shape.size() > 2)
      refuse("{} is {}, which CSV cannot hold as an input; leave out --format csv", name,
             format_shape(shape));
  }
}

void print(const Job& job, Context& context, const NpyOutputs& outputs, Terminal& terminal,
           bool as_csv) {
  const auto show = [&](const Fill& fill) {
    terminal.print(polling(context, fill), as_csv ? ',' : '\t');
  };
  if (!job.table_name().empty()) return show([&](Table& table) { job.present(outputs, table); });
  for (const std::string& name : outputs.names()) {
    show([&](Table& table) { tabulate(name, outputs.read(name), table); });
  }
}

std::string follow_up_command(const Command& command) {
  std::string line = command.program + " " + command.entry->job.name;
  for (const std::string& word : command.spec->follow_up) {
    const std::size_t mark = word.find('@');
    const fs::path file = fs::path(command.out()) /
                          (word.substr(mark + 1) + "." + command.common.get<std::string>("format"));
    line +=
        " " + shell_quoted(mark == std::string::npos ? word : word.substr(0, mark) + file.string());
  }
  return line;
}

}  // namespace

void execute(const Command& command, Team& team) {
  const bool stores = !command.out().empty();
  const bool as_csv = command.common.get<std::string>("format") == "csv";
  const bool as_ibin = command.common.get<std::string>("format") == "ibin";
  if (as_ibin && (!stores || command.spec->name != "search" || command.arguments.flag("pairs")))
    refuse("--format ibin is for the matches of search, with --out and without --pairs");
  Settings settings = settings_of(command.common);
  settings.stop = stop_request();
  if (stores && !settings.checkpoint.empty() && lies_within(settings.checkpoint, command.out())) {
    refuse("--checkpoint must be outside --out, which appears only at the end");
  }
  if (!stores && !settings.checkpoint.empty() && own_tasks().launcher != Launcher::None) {
    refuse(
        "a launcher does not report errors in writing standard output, so the checkpoint could go "
        "while the results are cut short; add --out");
  }
  const auto serves = [&](const Option& option) { return command.reads_requests_for(option); };
  if (!team.is_root() && std::ranges::any_of(command.spec->options, serves))
    discard_standard_input();
  ResultFolder folder(team, command.out(), command.common.flag("overwrite"), input_files(command));
  NpyOutputs outputs(folder.staging(), folder.is_shared());
  settings.scratch = spare_disk_folder() = folder.scratch();
  Terminal terminal(command.common.flag("quiet"));
  Report report = run_job(*command.spec, command.arguments, settings, team, outputs, &terminal,
                          [&](const Job& job, Context& context) {
                            if (as_csv && command.generates()) require_flat(outputs);
                            if (as_ibin)
                              return store_ground_truth(context, outputs, folder.staging());
                            if (stores)
                              return store(job, context, outputs, folder.staging(), as_csv);
                            print(job, context, outputs, terminal, as_csv);
                          });
  if (stores && !as_csv && !as_ibin && !team.is_root()) outputs.sync();
  team.barrier();
  if (!team.is_root()) return;
  if (const std::string advice = binding_advice(); !advice.empty())
    report.ranks.front().job_report.notes.push_back(advice);
  if (stores) {
    for (const auto& [name, value] : command.common.values()) report.arguments.set(name, value);
    folder.commit(report);
  } else if (!settings.checkpoint.empty() && fsync(STDOUT_FILENO) != 0 && errno != EINVAL) {
    // The checkpoint may go only once the results are as safe as it is.
    fail("cannot write standard output: {}", system_message());
  }
  if (!settings.checkpoint.empty()) remove_checkpoint(settings.checkpoint);
  terminal.summarise(report, command.out());
  if (command.generates()) terminal.reply(follow_up_command(command));
}

}  // namespace shardrun::cli

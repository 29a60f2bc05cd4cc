#include "cli/execute.hpp"

#include <filesystem>
#include <memory>

#include "cli/result_folder.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"
#include "io/file.hpp"
#include "io/formats.hpp"
#include "io/npy_outputs.hpp"
#include "io/tables.hpp"

namespace shardrun::cli {
namespace {

namespace fs = std::filesystem;

void store(const Job& job, const NpyOutputs& outputs, const fs::path& folder, bool as_csv) {
  if (!job.table_name().empty() && (as_csv || job.table_is_needed())) {
    write_csv(folder / (job.table_name() + ".csv"),
              [&](Table& table) { job.present(outputs, table); });
  }
  if (!as_csv) return;
  for (const std::string& name : outputs.names()) {
    write_csv(folder / (name + ".csv"),
              [&](Table& table) { tabulate(name, outputs.read(name), table); });
    fs::remove(outputs.path(name));
  }
}

/// Read back, a CSV file has two axes.
void require_flat(const NpyOutputs& outputs) {
  for (const std::string& name : outputs.names()) {
    if (const Shape shape = outputs.read(name).shape(); shape.size() > 2)
      refuse("{} is {}, which CSV cannot hold as an input; leave out --format csv", name,
             format_shape(shape));
  }
}

void print(const Job& job, const NpyOutputs& outputs, Terminal& terminal, bool as_csv) {
  const auto show = [&](const std::function<void(Table&)>& fill) {
    terminal.print(fill, as_csv ? ',' : '\t');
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
  Settings settings = settings_of(command.common);
  settings.stop = stop_request();
  if (stores && !settings.checkpoint.empty() && lies_within(settings.checkpoint, command.out())) {
    refuse("--checkpoint must be outside --out, which appears only at the end");
  }
  ResultFolder folder(team, command.out(), command.common.flag("overwrite"), input_files(command));
  NpyOutputs outputs(folder.staging(), folder.is_shared());
  settings.scratch = folder.scratch();
  Terminal terminal(command.common.flag("quiet"));
  Report report = run_job(*command.spec, command.arguments, settings, team, outputs, &terminal,
                          [&](const Job& job) {
                            if (as_csv && command.generates()) require_flat(outputs);
                            if (stores) return store(job, outputs, folder.staging(), as_csv);
                            print(job, outputs, terminal, as_csv);
                          });
  if (!team.is_root()) return;
  if (stores) {
    for (const auto& [name, value] : command.common.values()) report.arguments.set(name, value);
    // The checkpoint may go only once the results are as safe as it is.
    folder.commit(report, !settings.checkpoint.empty());
  }
  if (!settings.checkpoint.empty()) remove_checkpoint(settings.checkpoint);
  terminal.summarise(report, command.out());
  if (command.generates()) terminal.reply(follow_up_command(command));
}

}  // namespace shardrun::cli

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

std::vector<std::string> input_files(const Command& command) {
  std::vector<std::string> paths;
  for (const Option& option : command.spec->options) {
    if (option.kind == Kind::NamedArrays && command.arguments.has(option.name)) {
      for (const std::string& text : command.arguments.get<Texts>(option.name))
        paths.push_back(path_of(text.substr(text.find('=') + 1)));
    }
    if (!command.arguments.holds<std::string>(option.name)) continue;
    const auto& text = command.arguments.get<std::string>(option.name);
    if (option.takes_requests && text == "-") {
      if (!command.out().empty() || command.common.has("checkpoint")) {
        refuse("--{} - answers on standard output; leave out --out and --checkpoint", option.name);
      }
    } else if ((option.kind == Kind::Array || option.kind == Kind::Path ||
                option.kind == Kind::Table) &&
               !text.empty()) {
      paths.push_back(path_of(text));
    }
  }
  return paths;
}

void write_csv(const fs::path& path, const std::function<void(Table&)>& fill) {
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "w"), std::fclose);
  if (!file) fail("cannot create {}: {}", path.string(), system_message());
  StreamTable table(file.get(), path, ',');
  fill(table);
  table.finish();
  if (std::fclose(file.release()) != 0)
    fail("cannot write {}: {}", path.string(), system_message());
}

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
  Settings settings = command.settings();
  settings.stop = stop_request();
  if (stores && !settings.checkpoint.empty() && lies_within(settings.checkpoint, command.out())) {
    refuse("--checkpoint must be outside --out, which appears only at the end");
  }
  std::unique_ptr<ResultFolder> folder;
  std::string staging;
  if (team.is_root()) {
    folder = std::make_unique<ResultFolder>(command.out(), command.common.flag("overwrite"),
                                            input_files(command));
    staging = folder->staging();
  }
  team.broadcast(staging);
  std::error_code ignored;
  const bool sees_staging = fs::is_directory(staging, ignored);
  // If the root is killed outright, the launcher signals the others, and they clean up.
  if (sees_staging) remove_on_signal(fs::path(staging).parent_path());
  NpyOutputs outputs(staging, team.min(sees_staging ? 1 : 0) > 0);

  if (sees_staging) settings.scratch = fs::path(staging).parent_path();
  Terminal terminal(command.common.flag("quiet"));
  Report report = run_job(*command.spec, command.arguments, settings, team, outputs, &terminal,
                          [&](const Job& job) {
                            if (stores) return store(job, outputs, staging, as_csv);
                            print(job, outputs, terminal, as_csv);
                          });
  if (!folder) return;
  if (stores) {
    for (const auto& [name, value] : command.common.values()) report.arguments.set(name, value);
    const std::string json = report.to_json(folder->files());
    File file = File::for_writing(folder->staging() / kReportName);
    file.write(0, std::as_bytes(std::span(json)));
    file.close();
    folder->commit();
  }
  if (!settings.checkpoint.empty()) remove_checkpoint(settings.checkpoint);
  terminal.summarise(report, command.out());
  if (command.generates()) terminal.reply(follow_up_command(command));
}

}  // namespace shardrun::cli

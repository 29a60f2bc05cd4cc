// Usage: time_library [median | prepared] JOB [options]
// Prints the seconds of the fastest of --repeat whole calls of run_job, on arrays in memory. With
// `median` it is their median, and with `prepared` that of the calls of a PreparedJob.
// The last call's outputs go to --out, which is a folder that exists.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <utility>

#include "cli/command_line.hpp"
#include "io/numpy/npy_outputs.hpp"
#include "runtime/stopwatch.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun {
namespace {

Array in_memory(const Array& array) {
  const auto bytes = std::make_shared<std::vector<std::byte>>();
  reserve_in_huge_pages(*bytes, array.size() * array.dtype().bytes);  // As NumPy does.
  bytes->resize(array.size() * array.dtype().bytes);
  array.copy_to(std::span(*bytes));
  return Array::over(array.name(), array.dtype(), array.shape(), bytes->data(), bytes);
}

void save(const CallResults& results, const std::string& folder) {
  NpyOutputs files(folder, false);
  for (const auto& [name, array] : results.arrays) {
    std::vector<std::byte> bytes(array.size() * array.dtype().bytes);
    array.copy_to(std::span(bytes));
    files.declare(name, array.dtype(), array.shape());
    files.write(name, 0, bytes);
  }
}

std::function<CallResults()> prepared_call(const JobSpec& spec, const Arguments& all,
                                           const Settings& settings) {
  Arguments once;
  Arguments each;
  for (const Option& option : spec.options) {
    if (all.has(option.name))
      (option.is_per_call ? each : once).set(option.name, all.values().at(option.name));
  }
  return [job = PreparedJob(Session(settings), spec, once), each] { return job.call(each); };
}

double time_calls(std::vector<std::string> words) {
  const std::string mode = words.at(0) == "median" || words[0] == "prepared" ? words[0] : "";
  if (!mode.empty()) words.erase(words.begin());
  const cli::Command command = cli::parse_command_line("shardrun", words, builtin_jobs());
  const Arguments files = command.arguments.resolve(command.spec->options);
  Arguments arguments = files;
  for (auto [name, value] : files.values()) {
    if (auto* array = std::get_if<Array>(&value)) *array = in_memory(*array);
    if (auto* named = std::get_if<NamedArrays>(&value)) {
      for (auto& column : *named) column.second = in_memory(column.second);
    }
    arguments.set(name, value);
  }
  Team alone;
  Settings settings = cli::settings_of(command.common);
  std::vector<double> seconds(std::exchange(settings.repeat, 1));
  std::function call = [&] {
    MemoryOutputs outputs;
    run_job(*command.spec, arguments, settings, alone, outputs);
    CallResults results;
    for (const std::string& name : outputs.names())
      results.arrays.emplace_back(name, outputs.read(name));
    return results;
  };
  if (mode == "prepared") call = prepared_call(*command.spec, arguments, settings);
  for (double& taken : seconds) {
    const Stopwatch watch;
    const CallResults outputs = call();
    taken = watch.seconds();
    if (&taken == &seconds.back() && !command.out().empty()) save(outputs, command.out());
  }
  std::ranges::sort(seconds);
  return seconds[mode.empty() ? 0 : seconds.size() / 2];
}

}  // namespace
}  // namespace shardrun

int main(int argc, char** argv) try {
  std::cout << std::fixed << std::setprecision(9) << shardrun::time_calls({argv + 1, argv + argc})
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Usage: time_library JOB [options]
// Prints the seconds of the fastest of --repeat whole calls of run_job, on arrays in memory.
// The last call's outputs go to --out, which is a folder that exists.
#include <iostream>
#include <utility>

#include "cli/command_line.hpp"
#include "io/npy_outputs.hpp"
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

void save(const MemoryOutputs& outputs, const std::string& folder) {
  NpyOutputs files(folder, false);
  for (const std::string& name : outputs.names()) {
    const Array array = outputs.read(name);
    std::vector<std::byte> bytes(array.size() * array.dtype().bytes);
    array.copy_to(std::span(bytes));
    files.declare(name, array.dtype(), array.shape());
    files.write(name, 0, bytes);
  }
}

double best_seconds(const std::vector<std::string>& words) {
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
  double best = INFINITY;
  for (Index left = std::exchange(settings.repeat, 1); left > 0; --left) {
    const Stopwatch watch;
    MemoryOutputs outputs;
    run_job(*command.spec, arguments, settings, alone, outputs);
    best = std::min(best, watch.seconds());
    if (left == 1 && !command.out().empty()) save(outputs, command.out());
  }
  return best;
}

}  // namespace
}  // namespace shardrun

int main(int argc, char** argv) try {
  std::cout << shardrun::best_seconds({argv + 1, argv + argc}) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#include "support/command.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>

namespace shardrun::test {

Finished shell(const Folder& folder, const std::string& script) {
  const auto parent = [](const char* path) {
    return std::filesystem::path(path).parent_path().string();
  };
  const Folder streams;
  streams.write("script", fmt::format("cd '{}'\nPATH='{}':'{}':$PATH\n{}\n", folder.path(),
                                      parent(SHARDRUN_COMMAND), parent(SHARDRUN_MPIRUN), script));
  const int status = std::system(
      fmt::format("bash '{0}script' </dev/null >'{0}out' 2>'{0}err'", streams.path()).c_str());
  return {WEXITSTATUS(status), streams.read("out"), streams.read("err")};
}

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace shardrun::test

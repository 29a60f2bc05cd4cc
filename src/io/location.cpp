// From what a user types to files.
#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "io/formats.hpp"

namespace shardrun {
namespace {

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

/// With every number padded to one width, so that part2 sorts before part10.
std::string natural_key(const std::string& path) {
  constexpr std::size_t kWidth = 32;
  std::string key;
  for (std::size_t at = 0; at < path.size();) {
    const std::size_t digits = std::min(path.find_first_not_of("0123456789", at), path.size()) - at;
    if (digits > 0) key.append(kWidth - std::min(digits, kWidth), '0');
    key.append(path, at, std::max<std::size_t>(digits, 1));
    at += std::max<std::size_t>(digits, 1);
  }
  return key;
}

std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT | GLOB_TILDE, nullptr, &found);
  std::vector<std::pair<std::string, std::string>> keyed;
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    std::error_code ignored;
    // A dangling link stays in, to be refused: skipping it would lose rows.
    if (!std::filesystem::is_directory(path, ignored)) keyed.emplace_back(natural_key(path), path);
  }
  globfree(&found);
  std::sort(keyed.begin(), keyed.end());
  std::vector<std::string> paths(keyed.size());
  std::ranges::transform(keyed, paths.begin(), [](auto& pair) { return std::move(pair.second); });
  return paths;
}

}  // namespace

Location locate(const std::string& text) {
  constexpr std::string_view kStack = "stack:";
  const bool stacks = text.starts_with(kStack) && !is_file(text);
  const std::string rest = text.substr(stacks ? kStack.size() : 0);
  // Both a path and a selector may hold colons, so each one is tried.
  std::vector<std::size_t> ends{rest.size()};
  for (auto colon = rest.find(':'); colon != std::string::npos; colon = rest.find(':', colon + 1))
    ends.push_back(colon);
  for (const bool is_glob : {false, true}) {
    for (const std::size_t end : ends) {
      const std::string path = rest.substr(0, end);
      auto paths =
          is_glob ? matches_of(path) : std::vector<std::string>(is_file(path) ? 1 : 0, path);
      if (!paths.empty())
        return {std::move(paths), rest.substr(std::min(end + 1, rest.size())), is_glob, stacks};
    }
  }
  return {{rest}, "", false, stacks};
}

}  // namespace shardrun

// From what a user types to files.
#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "io/formats.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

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

/// Names of one length are in plain order, which suits hexadecimal numbers too.
void put_in_order(std::vector<std::string>& paths) {
  const bool are_even = std::ranges::all_of(
      paths, [&](const std::string& path) { return path.size() == paths[0].size(); });
  std::vector<std::pair<std::string, std::string>> keyed;
  keyed.reserve(paths.size());
  for (const std::string& path : paths)
    keyed.emplace_back(are_even ? path : natural_key(path), path);
  std::ranges::sort(keyed);
  std::ranges::transform(keyed, paths.begin(), [](auto& pair) { return std::move(pair.second); });
}

std::vector<std::string> matches_of(const std::string& pattern) {
  thread_local std::string unreadable;
  const auto stop_at = [](const char* folder, int error) {
    if (error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG) return 0;
    unreadable = fmt::format("{}: {}", folder, std::generic_category().message(error));
    return 1;
  };
  glob_t found{};
  const int status = glob(pattern.c_str(), GLOB_NOSORT | GLOB_TILDE, stop_at, &found);
  std::vector<std::string> paths;
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    std::error_code ignored;
    // A dangling link stays in, to be refused: skipping it would lose rows.
    if (!std::filesystem::is_directory(path, ignored)) paths.emplace_back(path);
  }
  globfree(&found);
  if (status == GLOB_ABORTED)
    refuse("{} would leave out the files in {}; make that readable", pattern, unreadable);
  put_in_order(paths);
  return paths;
}

/// glob() passes over a folder that it may not enter if the rest of the pattern is a plain name.
void require_searchable_folders(const std::string& pattern) {
  const std::size_t slash = pattern.rfind('/');
  if (slash == std::string::npos || pattern.find_first_of("*?[") > slash) return;
  glob_t found{};
  glob(pattern.substr(0, slash).c_str(), GLOB_NOSORT | GLOB_TILDE, nullptr, &found);
  const std::vector<std::string> folders(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  for (const std::string& folder : folders) {
    if (access((folder + "/.").c_str(), X_OK) != 0 && errno == EACCES)
      refuse("{} would leave out the files in {}; make that readable", pattern, folder);
  }
  require_searchable_folders(pattern.substr(0, slash));
}

/// Removes `stack:`, `transpose:` and `header=N:` from the start of `text`.
Location take_prefixes(std::string& text) {
  Location location;
  for (std::size_t colon = 0; !is_file(text) && (colon = text.find(':')) != std::string::npos;
       text.erase(0, colon + 1)) {
    const std::string_view prefix(text.data(), colon);
    if (prefix == "stack") {
      location.stacks = true;
    } else if (prefix == "transpose") {
      location.transposes = true;
    } else if (prefix.starts_with("header=")) {
      location.reading.header = parse_whole<Index>(prefix.substr(prefix.find('=') + 1));
      if (location.reading.header.value_or(-1) < 0)
        refuse("'{}' needs the header's line, or 0 for none", excerpt(prefix));
    } else {
      break;
    }
  }
  return location;
}

}  // namespace

Location locate(const std::string& text) {
  std::string rest = text;
  Location location = take_prefixes(rest);
  // Both a path and a selector may hold colons, so each one is tried.
  std::vector<std::size_t> ends{rest.size()};
  for (auto colon = rest.find(':'); colon != std::string::npos; colon = rest.find(':', colon + 1))
    ends.push_back(colon);
  for (const bool is_glob : {false, true}) {
    for (const std::size_t end : ends) {
      const std::string path = rest.substr(0, end);
      location.paths =
          is_glob ? matches_of(path) : std::vector<std::string>(is_file(path) ? 1 : 0, path);
      if (location.paths.empty()) continue;
      if (is_glob) require_searchable_folders(path);
      location.reading.selector = rest.substr(std::min(end + 1, rest.size()));
      location.is_glob = is_glob;
      return location;
    }
  }
  location.paths = {rest};
  return location;
}

}  // namespace shardrun

// From a file's extension to its reader.
#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <optional>

#include "io/formats.hpp"
#include "io/npy.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

std::string extension_of(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& letter : extension)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

bool is_text(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == ".csv" || extension == ".tsv" || extension == ".txt";
}

bool is_hdf5(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == ".h5" || extension == ".hdf5" || extension == ".hdf" || extension == ".mat" ||
         extension == ".jld2";
}

Container list_hdf5(const std::string& path, const std::string& place) {
  void* module = dlopen(beside_library("libshardrun_hdf5.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "shardrun_list_hdf5") : nullptr;
  if (entry == nullptr)
    fail("cannot read {}: {}; build shardrun with HDF5, or save the array as .npy", path,
         dlerror());
  Container found;
  reinterpret_cast<decltype(shardrun_list_hdf5)*>(entry)(path, place, found);
  return found;
}

/// What the selector leaves of a container; nothing for any other file.
std::optional<Container> select_from(const std::string& path, const std::string& selector) {
  if (is_hdf5(path)) return list_hdf5(path, selector);
  const std::string extension = extension_of(path);
  if (extension != ".npz" && extension != ".safetensors") return std::nullopt;
  return extension == ".npz" ? list_npz(path) : list_safetensors(path);
}

[[noreturn]] void refuse_choice(const std::string& problem, const std::string& prefix,
                                const Container& container) {
  constexpr std::size_t kMostShown = 12;
  std::vector<std::string> names;
  for (const auto& entry : std::span(container).first(std::min(container.size(), kMostShown)))
    names.push_back(entry.first);
  if (names.empty()) refuse("{}; save one in it", problem);
  refuse("{}; choose one as in {}{}, from: {}{}", problem, prefix, names.front(),
         fmt::join(names, ", "), container.size() > kMostShown ? ", ..." : "");
}

Array open_file(const std::string& path, const std::string& selector, int threads) {
  File::for_reading(path);  // A missing file is the first thing to say.
  if (is_text(path)) return open_delimited(path, selector, threads);
  if (const auto container = select_from(path, selector)) {
    if (!selector.empty() && !is_hdf5(path)) {
      const auto found = std::ranges::find(*container, selector, &Container::value_type::first);
      if (found != container->end()) return found->second();
      refuse_choice(fmt::format("{} has no array '{}'", path, excerpt(selector)), path + ":",
                    *container);
    }
    if (container->size() == 1) return container->front().second();
    refuse_choice(fmt::format("{} holds {} arrays", path, container->size()),
                  path + ":" + (selector.empty() ? "" : selector + "/"), *container);
  }
  const std::string extension = extension_of(path);
  if (!selector.empty()) refuse("{} holds one array; leave out ':{}'", path, selector);
  if (extension == ".npy") return open_npy(path);
  if (extension == ".fvecs") return open_vecs(path, kDType<float>);
  if (extension == ".ivecs") return open_vecs(path, kDType<std::int32_t>);
  if (extension == ".bvecs") return open_vecs(path, kDType<std::uint8_t>);
  if (extension == ".fbin") return open_bin(path, kDType<float>);
  if (extension == ".ibin") return open_bin(path, kDType<std::int32_t>);
  if (extension == ".u8bin") return open_bin(path, kDType<std::uint8_t>);
  if (extension == ".i8bin") return open_bin(path, kDType<std::int8_t>);
  refuse(
      "{}: unknown format; use .npy, .npz, .h5, .safetensors, .fvecs, .ivecs, .bvecs, .fbin, "
      ".ibin, .u8bin, .i8bin, .csv, .tsv or .txt",
      path);
}

NamedArrays open_columns(const std::string& path, const std::string& selector, int threads) {
  File::for_reading(path);
  if (is_text(path)) return open_delimited_columns(path, selector, threads);
  const auto container = select_from(path, selector);
  if (!container || container->empty() || container->front().first.empty() ||
      (!selector.empty() && !is_hdf5(path)))
    refuse(
        "{}{}{} has no named columns; give a text file with a header, an HDF5 group, or a whole "
        ".npz or .safetensors",
        path, selector.empty() ? "" : ":", selector);
  NamedArrays columns;
  for (const auto& [name, open] : *container) columns.emplace_back(name, open());
  return columns;
}

}  // namespace

Array Array::open(const std::string& location, int threads) {
  const Location found = locate(location);
  std::vector<Array> parts;
  parts.reserve(found.paths.size());
  for (const std::string& path : found.paths)
    parts.push_back(open_file(path, found.selector, threads));
  return found.is_glob || found.stacks ? join(location, std::move(parts), found.stacks)
                                       : parts.front();
}

NamedArrays open_table(const std::string& location, int threads) {
  const Location found = locate(location);
  if (found.stacks)
    refuse("a table's files are joined by rows; leave out 'stack:' in {}", location);
  NamedArrays table = open_columns(found.paths.front(), found.selector, threads);
  if (!found.is_glob) return table;
  std::vector<std::vector<Array>> parts(table.size());
  for (const std::string& path : found.paths) {
    const NamedArrays more =
        &path == &found.paths.front() ? table : open_columns(path, found.selector, threads);
    for (std::size_t c = 0; c < table.size(); ++c) {
      const auto same = std::ranges::find(more, table[c].first, &NamedArrays::value_type::first);
      if (same == more.end() || more.size() != table.size())
        refuse("{} and {} have different columns; give every file the same", found.paths.front(),
               path);
      parts[c].push_back(same->second);
    }
  }
  for (std::size_t c = 0; c < table.size(); ++c)
    table[c].second = join(location + ":" + table[c].first, std::move(parts[c]), false);
  return table;
}

}  // namespace shardrun

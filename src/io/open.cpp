// From a file's extension to its reader.
#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>

#include "io/formats.hpp"
#include "io/numpy/npy.hpp"
#include "io/text.hpp"
#include "io/text/text_file.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

enum class Family : std::uint8_t {
  Unknown,
  Delimited,
  JsonLines,
  Npy,
  Vecs,
  Bin,
  Npz,
  Safetensors,
  Hdf5,
  Parquet
};

struct Format {
  Family family = Family::Unknown;
  DType dtype{};
};

const std::map<std::string, Format>& formats() {
  using enum Family;
  static const std::map<std::string, Format> all{{".csv", {Delimited}},
                                                 {".tsv", {Delimited}},
                                                 {".txt", {Delimited}},
                                                 {".dat", {Delimited}},
                                                 {".vec", {Delimited}},
                                                 {".jsonl", {JsonLines}},
                                                 {".npy", {Npy}},
                                                 {".npz", {Npz}},
                                                 {".safetensors", {Safetensors}},
                                                 {".parquet", {Parquet}},
                                                 {".h5", {Hdf5}},
                                                 {".hdf5", {Hdf5}},
                                                 {".hdf", {Hdf5}},
                                                 {".mat", {Hdf5}},
                                                 {".jld2", {Hdf5}},
                                                 {".nc", {Hdf5}},
                                                 {".fvecs", {Vecs, kDType<float>}},
                                                 {".ivecs", {Vecs, kDType<std::int32_t>}},
                                                 {".bvecs", {Vecs, kDType<std::uint8_t>}},
                                                 {".fbin", {Bin, kDType<float>}},
                                                 {".f16bin", {Bin, {'f', 2}}},
                                                 {".ibin", {Bin, kDType<std::int32_t>}},
                                                 {".u8bin", {Bin, kDType<std::uint8_t>}},
                                                 {".i8bin", {Bin, kDType<std::int8_t>}}};
  return all;
}

std::string extension_of(std::filesystem::path path) {
  if (is_gzip(path) || path.extension().string().starts_with(".crop_nb_")) path = path.stem();
  std::string extension = path.extension();
  for (char& letter : extension)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

Format format_of(const std::string& path, const Reading& reading) {
  File::for_reading(path);  // A missing file is the first thing to say.
  const auto found = formats().find(extension_of(path));
  if (found == formats().end()) {
    std::vector<std::string> known;
    for (const auto& format : formats()) known.push_back(format.first);
    refuse("{}: unknown format; use {}", path, fmt::join(known, ", "));
  }
  const Family family = found->second.family;
  if (is_gzip(path) && family != Family::Delimited && family != Family::JsonLines)
    refuse("{}: only text is read through gzip; unpack it first", path);
  if (reading.header && family != Family::Delimited)
    refuse("{} is not delimited text; leave out header=", path);
  return found->second;
}

/// A function of a module, which is loaded only now because its libraries would slow every start.
template <class Function>
Function* from_module(const char* module_name, const char* name, const std::string& path,
                      const char* remedy) {
  void* module = dlopen(beside_library(module_name).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, name) : nullptr;
  if (entry == nullptr)
    fail("cannot read {}: {}; {}, or save the array as .npy", path, dlerror(), remedy);
  return reinterpret_cast<Function*>(entry);
}

template <class Function>
Function* from_parquet_module(const char* name, const std::string& path) {
  return from_module<Function>("libshardrun_parquet.so", name, path,
                               "`pip install 'shardrun[parquet]'`; or install Arrow (pyarrow, or "
                               "conda-forge's libparquet) and build shardrun again");
}

/// An HDF5 selector has been applied; the others choose among the result.
Container list(const std::string& path, Family family, const std::string& selector) {
  if (family == Family::Npz) return list_npz(path);
  if (family == Family::Safetensors) return list_safetensors(path);
  Container found;
  if (family == Family::Parquet) {
    from_parquet_module<decltype(shardrun_list_parquet)>("shardrun_list_parquet", path)(path,
                                                                                        found);
  } else {
    from_module<decltype(shardrun_list_hdf5)>("libshardrun_hdf5.so", "shardrun_list_hdf5", path,
                                              "build shardrun with HDF5")(path, selector, found);
  }
  return found;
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

Array open_member(const std::string& path, Family family, const std::string& selector) {
  const Container container = list(path, family, selector);
  if (!selector.empty() && family != Family::Hdf5) {
    const auto found = std::ranges::find(container, selector, &Container::value_type::first);
    if (found != container.end()) return found->second();
    refuse_choice(fmt::format("{} has no array '{}'", path, excerpt(selector)), path + ":",
                  container);
  }
  if (container.size() == 1) return container.front().second();
  refuse_choice(fmt::format("{} holds {} arrays", path, container.size()),
                path + ":" + (selector.empty() ? "" : selector + "/"), container);
}

Array open_file(const std::string& path, const Reading& reading) {
  const auto [family, dtype] = format_of(path, reading);
  if (family == Family::Delimited) return open_delimited(path, reading);
  if (family == Family::JsonLines) return open_json_lines(path, reading);
  if (family >= Family::Npz) return open_member(path, family, reading.selector);
  if (!reading.selector.empty())
    refuse("{} holds one array; leave out ':{}'", path, reading.selector);
  if (family == Family::Npy) return open_npy(path);
  return family == Family::Vecs ? open_vecs(path, dtype) : open_bin(path, dtype);
}

NamedArrays open_columns(const std::string& path, const Reading& reading) {
  const Family family = format_of(path, reading).family;
  if (family == Family::Delimited) return open_delimited_columns(path, reading);
  const Container container =
      family >= Family::Npz ? list(path, family, reading.selector) : Container();
  if (container.empty() || container.front().first.empty() ||
      (!reading.selector.empty() && family != Family::Hdf5)) {
    refuse(
        "{} has no named columns; give a text file with a header, an HDF5 group, or a whole "
        ".parquet, .npz or .safetensors",
        reading.name_for(path));
  }
  NamedArrays columns;
  for (const auto& [name, open] : container) columns.emplace_back(name, open());
  return columns;
}

Array noting_file(const Array& array, const std::string& path) {
  Provenance provenance = array.provenance();
  provenance.files = {{path, array.rows()}};
  return array.with(std::move(provenance));
}

void read_integers_as_texts(const Array& array, const TakeText& take) {
  const Array column = array.as_vector("names need one column");
  if (column.dtype().kind == 'f')
    refuse("{} holds floats; names are text or integers", array.name());
  with_compute_type(column.dtype(), [&]<class T>(T /*type*/) {
    std::vector<T> scratch;
    for_pieces({0, column.size()}, 64 * kKiB, [&](Range some) {
      for (const T value : column.elements(some, scratch)) take(fmt::to_string(value));
    });
  });
}

}  // namespace

Array Array::open(const std::string& location, int threads) {
  Location found = locate(location);
  found.reading.threads = threads;
  std::vector<Array> parts;
  parts.reserve(found.paths.size());
  for (const std::string& path : found.paths) {
    const Array part = open_file(path, found.reading);
    parts.push_back(noting_file(found.transposes ? transposed(part) : part, path));
  }
  return found.is_glob || found.stacks ? join(location, std::move(parts), found.stacks)
                                       : parts.front();
}

NamedArrays open_table(const std::string& location, int threads) {
  Location found = locate(location);
  found.reading.threads = threads;
  if (found.stacks || found.transposes)
    refuse("a table's files are joined by rows; leave out 'stack:' and 'transpose:' in {}",
           location);
  NamedArrays table = open_columns(found.paths.front(), found.reading);
  std::vector<std::vector<Array>> parts(table.size());
  for (const std::string& path : found.paths) {
    const NamedArrays more =
        &path == &found.paths.front() ? table : open_columns(path, found.reading);
    for (std::size_t c = 0; c < table.size(); ++c) {
      const auto same =
          found.is_glob ? std::ranges::find(more, table[c].first, &NamedArrays::value_type::first)
                        : more.begin() + c;
      if (same == more.end() || more.size() != table.size())
        refuse("{} and {} have different columns; give every file the same", found.paths.front(),
               path);
      parts[c].push_back(noting_file(same->second, path));
    }
  }
  for (std::size_t c = 0; c < table.size(); ++c)
    table[c].second = found.is_glob
                          ? join(location + ":" + table[c].first, std::move(parts[c]), false)
                          : parts[c].front();
  return table;
}

bool read_texts(const std::string& location, const TakeText& take) {
  Location found = locate(location);
  Reading& reading = found.reading;
  const std::string extension = extension_of(found.paths.front());
  if (extension == ".vec" && reading.selector.empty()) reading.selector = "0";
  const auto known = formats().find(extension);
  const bool is_text = known == formats().end() || known->second.family == Family::Delimited;
  if (is_text && reading.selector.empty() && !reading.header) return false;
  for (const std::string& path : found.paths) {
    const Family family = format_of(path, reading).family;
    if (family == Family::Delimited) {
      read_delimited_texts(path, reading, take);
    } else if (family == Family::JsonLines) {
      read_json_texts(path, reading, take);
    } else if (family != Family::Parquet ||
               !from_parquet_module<decltype(shardrun_read_parquet_texts)>(
                   "shardrun_read_parquet_texts", path)(path, reading.selector, take)) {
      read_integers_as_texts(open_file(path, reading), take);
    }
  }
  return true;
}

}  // namespace shardrun

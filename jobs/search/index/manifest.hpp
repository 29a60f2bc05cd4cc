// An index's manifest, index.json, and the data files that it describes.
#pragma once

#include <filesystem>

#include "io/checked_file.hpp"
#include "search/quantiser.hpp"

namespace shardrun::search {

inline constexpr int kIndexFormat = 1;
inline constexpr const char* kIndexProgram = "shardrun index";
inline constexpr const char* kManifestName = "index.json";
/// A new manifest has this name until it is complete.
inline constexpr const char* kNextManifestName = "index.json.next";

/// docs/index.md explains each field.
struct Manifest {
  std::string program = kIndexProgram;
  int format = kIndexFormat;
  /// The folder of the data files. A new index has a new one, which also seeds the checksums.
  std::string data;
  std::string metric;
  std::string dtype;
  Index dims = 0;
  /// The floats in each row's bound. With 0, there are no planes.
  int terms = 0;
  Index rows = 0;
  Index removed = 0;
  Index next_id = 0;
  Index ordered_rows = 0;
  bool has_order = false;
  bool has_names = false;
  Index name_bytes = 0;
};

std::uint64_t checksum_of(std::string_view text);

/// The text of index.json. It refuses a folder that has none.
std::string read_manifest(const std::string& folder);
/// It refuses a damaged `text`, and one of a later format.
Manifest parse_manifest(const std::string& folder, const std::string& text);
/// Replaces index.json in one step, waits until that is on the disk, and returns the new text.
std::string write_manifest(const std::string& folder, const Manifest& manifest);

struct IndexFiles {
  IndexFiles(const std::string& folder, const Manifest& of)
      : data(std::filesystem::path(folder) / of.data), manifest(of) {}

  [[nodiscard]] CheckedFile file(const std::string& name, DType dtype = kDType<Index>,
                                 Index length = 1) const {
    return {data / name, dtype, length, checksum_of(manifest.data + name)};
  }
  [[nodiscard]] CheckedFile vectors() const {
    return file("vectors", manifest.dtype == "float32" ? kDType<float> : kDType<double>,
                manifest.dims);
  }
  [[nodiscard]] CheckedFile quantiser() const {
    return file("quantiser", kDType<double>, FittedQuantiser<float>::number_count(manifest.dims));
  }
  [[nodiscard]] CheckedFile planes(std::size_t level) const {
    const PlaneLayout layout{ceil_div(manifest.dims, 8), kPlaneBits[level], manifest.terms};
    return file(fmt::format("planes-{}", layout.bits), kDType<std::uint8_t>, layout.tile_bytes());
  }
  /// For each row: where its name starts in `names`, its length, and its checksum.
  [[nodiscard]] CheckedFile name_places() const { return file("name-places", kDType<Index>, 3); }
  [[nodiscard]] std::string names() const { return data / "names"; }

  std::filesystem::path data;
  const Manifest& manifest;
};

}  // namespace shardrun::search

#include "io/hdf5/storage.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "io/hdf5/handle.hpp"

namespace shardrun {
namespace {

namespace fs = std::filesystem;

using PathBuffer = std::array<char, 4 * kKiB>;

void check_external(const std::string& name, const fs::path& folder, hid_t creation, Index left) {
  for (int i = 0; i < H5Pget_external_count(creation) && left > 0; ++i) {
    PathBuffer given{};
    off_t offset = 0;
    hsize_t size = 0;
    checked(H5Pget_external(creation, i, given.size() - 1, given.data(), &offset, &size), name);
    std::error_code error;
    const fs::path file = fs::weakly_canonical(folder / given.data(), error);
    if (std::ranges::mismatch(folder, file).in1 != folder.end())
      refuse("{} keeps its values in {}, outside its own folder; store them in the file", name,
             given.data());
    const auto wanted = static_cast<Index>(std::min<hsize_t>(size, left));
    if (const auto held = static_cast<Index>(fs::file_size(file, error));
        error || held - offset < wanted)
      refuse("{} keeps its values in {}, which is missing or truncated; copy it again", name,
             file.string());
    left -= wanted;
  }
}

bool has_source(const fs::path& file, const char* place) {
  const hid_t opened = H5Fopen(file.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  if (opened < 0) return false;
  const Handle source(opened, file);
  const hid_t dataset = H5Dopen2(source, place, H5P_DEFAULT);
  return dataset >= 0 && H5Dclose(dataset) >= 0;
}

void check_virtual(const std::string& name, const fs::path& path, hid_t creation, Index left) {
  std::size_t count = 0;
  checked(H5Pget_virtual_count(creation, &count), name);
  for (std::size_t i = 0; i < count; ++i) {
    PathBuffer file{};
    PathBuffer place{};
    checked(H5Pget_virtual_filename(creation, i, file.data(), file.size()), name);
    checked(H5Pget_virtual_dsetname(creation, i, place.data(), place.size()), name);
    const fs::path given = std::string_view(file.data()) == "." ? path : fs::path(file.data());
    const Handle covered(H5Pget_virtual_vspace(creation, i), name);
    const Index points = H5Sget_select_npoints(covered);
    // An unlimited mapping ends where its sources do.
    if (points < 0) return;
    // These are the places where HDF5 looks.
    if (!has_source(path.parent_path() / given, place.data()) && !has_source(given, place.data()) &&
        !has_source(path.parent_path() / given.filename(), place.data()))
      refuse("{} takes values from {}:{}, which is missing; restore it", name, given.string(),
             place.data());
    left -= points;
  }
  if (left > 0)
    refuse("{} has parts that no source fills; map all of it, or set a fill value", name);
}

}  // namespace

void require_stored(const std::string& name, const std::string& path, hid_t dataset,
                    const Shape& shape, Index bytes) {
  const Handle creation(H5Dget_create_plist(dataset), name);
  if (H5Pget_external_count(creation) > 0)
    return check_external(name, fs::canonical(fs::absolute(path).parent_path()), creation, bytes);
  H5D_fill_value_t fill{};
  checked(H5Pfill_value_defined(creation, &fill), name);
  if (fill == H5D_FILL_VALUE_USER_DEFINED) return;
  const H5D_layout_t storage = H5Pget_layout(creation);
  if (storage == H5D_VIRTUAL) return check_virtual(name, path, creation, element_count(shape));

  bool is_whole = H5Dget_storage_size(dataset) > 0;
  if (storage == H5D_CHUNKED) {
    std::array<hsize_t, H5S_MAX_RANK> chunk{};
    checked(H5Pget_chunk(creation, chunk.size(), chunk.data()), name);
    Index chunks = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      chunks *= ceil_div(shape[axis], static_cast<Index>(chunk[axis]));
    hsize_t written = 0;
    checked(H5Dget_num_chunks(dataset, Handle(H5Dget_space(dataset), name), &written), name);
    is_whole = static_cast<Index>(written) >= chunks;
  }
  if (!is_whole)
    refuse("{} has parts that were never written; write all of it, or give it a fill value", name);
}

}  // namespace shardrun

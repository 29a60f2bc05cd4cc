// HDF5 datasets. Where their bytes cannot be taken from the mapped file, the library unpacks them.
#include <array>

#include "io/formats.hpp"
#include "io/hdf5/chunks.hpp"
#include "io/hdf5/conventions.hpp"
#include "io/hdf5/handle.hpp"
#include "io/hdf5/storage.hpp"
#include "io/store.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

const char* remedy_for(const std::string& path) {
  if (path.ends_with(".mat")) return "check that it is whole, and in MATLAB save with -v7.3";
  return path.ends_with(".nc") ? "check that it is whole, and save it as netCDF-4"
                               : "check that it is whole";
}

struct Object {
  Object(const std::string& path, const std::string& place)
      : name(path + ":" + place),
        file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT), path, remedy_for(path)),
        id(H5Oopen(file, place.c_str(), H5P_DEFAULT), name,
           "leave out the selector to see the datasets") {}

  std::string name;
  Handle file;
  Handle id;
};

DType dtype_of(hid_t type, const std::string& name) {
  const auto bytes = static_cast<int>(H5Tget_size(type));
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_COMPOUND)
    refuse("{} holds records or complex numbers; save each field as a real array", name);
  DType dtype{'?', bytes};
  const bool is_filled = H5Tget_precision(type) == 8 * H5Tget_size(type);
  if (kind == H5T_INTEGER && is_filled) dtype.kind = H5Tget_sign(type) == H5T_SGN_NONE ? 'u' : 'i';
  // h5py stores booleans as an enumeration, and Julia as a bit field.
  if (bytes == 1 &&
      (kind == H5T_BITFIELD || (kind == H5T_ENUM && H5Tget_member_index(type, "TRUE") >= 0)))
    dtype.kind = 'b';
  if (kind == H5T_FLOAT) {
    std::size_t fraction = 0;
    H5Tget_fields(type, nullptr, nullptr, nullptr, nullptr, &fraction);
    const bool is_ieee = (bytes == 2 && fraction == 10) || (bytes == 4 && fraction == 23) ||
                         (bytes == 8 && fraction == 52);
    if (is_ieee || H5Tequal(type, H5T_NATIVE_LDOUBLE) > 0) dtype.kind = 'f';
  }
  if (!is_supported(dtype))
    refuse("{} does not hold plain numbers; save real numbers or booleans", name);
  return dtype;
}

/// The file that holds a dataset, which an external link may have led to.
std::string file_of(const Object& dataset) {
  std::string path(checked(H5Fget_name(dataset.id, nullptr, 0), dataset.name), '\0');
  H5Fget_name(dataset.id, path.data(), path.size() + 1);
  return path;
}

void read_rows(const std::string& path, const std::string& place, const Shape& shape, Range rows,
               std::byte* to) {
  const Turn turn;
  const std::string name = path + ":" + place;
  const Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT), path);
  // External storage is looked for beside the file, where it was checked.
  const Handle access(H5Pcreate(H5P_DATASET_ACCESS), name);
  checked(H5Pset_efile_prefix(access, "${ORIGIN}"), name);
  const Handle dataset(H5Dopen2(file, place.c_str(), access), name);
  const Handle type(H5Dget_type(dataset), name);
  const Handle space(H5Dget_space(dataset), name);
  std::vector<hsize_t> start(shape.size());
  std::vector<hsize_t> count(shape.begin(), shape.end());
  if (!shape.empty()) {
    start.front() = rows.begin;
    count.front() = rows.size();
    checked(
        H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr),
        name);
  }
  const Handle packed(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr),
                      name);
  checked(H5Dread(dataset, type, packed, space, H5P_DEFAULT, to), name);
}

Array open_stored(const std::string& path, const std::string& place, const Object& dataset) {
  constexpr Index kPageBytes = 4 * kMiB;
  const std::string& name = dataset.name;
  const Handle type(H5Dget_type(dataset.id), name);
  const Handle space(H5Dget_space(dataset.id), name);
  const Handle creation(H5Dget_create_plist(dataset.id), name);
  const DType dtype = dtype_of(type, name);
  const bool swapped = dtype.bytes > 1 && H5Tget_order(type) == H5T_ORDER_BE;
  std::array<hsize_t, H5S_MAX_RANK> lengths{};
  const int axes = checked(H5Sget_simple_extent_dims(space, lengths.data(), nullptr), name);
  const Shape shape = H5Sget_simple_extent_type(space) == H5S_NULL
                          ? Shape{0}
                          : Shape(lengths.begin(), lengths.begin() + axes);
  const Index bytes = claimed_bytes(name, dtype, shape);
  if (bytes == 0) return Array::over(name, dtype, shape, nullptr);

  const auto mapping = std::make_shared<const Mapping>(File::for_reading(file_of(dataset)));
  const H5D_layout_t storage = H5Pget_layout(creation);
  const bool is_elsewhere = storage == H5D_VIRTUAL || H5Pget_external_count(creation) > 0;
  const hsize_t stored = H5Dget_storage_size(dataset.id);
  if (storage == H5D_CONTIGUOUS && !is_elsewhere && stored > 0)
    return mapped_array(name, mapping, static_cast<Index>(H5Dget_offset(dataset.id)), dtype, shape,
                        swapped);

  // No filter packs this well, so nearly all of it would be the fill value.
  if (bytes > (is_elsewhere ? Index{1} << 44
                            : 1024 * kMiB + 4096 * static_cast<Index>(std::min<hsize_t>(
                                                       stored, mapping->bytes().size()))))
    refuse("{} claims {} {}, but holds next to none of it; write the dataset in full", name,
           dtype.name(), format_shape(shape));
  require_stored(name, file_of(dataset), dataset.id, shape, bytes);
  if (H5Pall_filters_avail(creation) <= 0)
    refuse(
        "{} is packed by a filter that HDF5 lacks here, such as LZF or Blosc; save it with gzip or "
        "none, or set HDF5_PLUGIN_PATH",
        name);
  Layout layout = Layout::packed(dtype, shape);
  layout.swapped = swapped;
  Index chunk_rows = 1;
  Index page_bytes = kPageBytes;
  if (storage == H5D_CHUNKED) {
    checked(H5Pget_chunk(creation, axes, lengths.data()), name);
    const Shape chunk(lengths.begin(), lengths.begin() + axes);
    if (auto chunks = find_chunks(name, dataset.id, mapping, layout, chunk))
      return chunked_array(name, layout, chunk, std::move(chunks));
    chunk_rows = chunk.front();
    // HDF5 takes some kilobytes for each chunk in one read.
    page_bytes = std::min(page_bytes, 256 * element_count(chunk) * dtype.bytes);
  }
  const Index rows = shape.empty() ? 1 : shape.front();
  const Index row_bytes = bytes / rows;
  // The file is opened anew for each page, so that many files need few descriptors.
  const auto pages =
      Pages::even(mapping, rows, round_up(ceil_div(page_bytes, row_bytes), chunk_rows), row_bytes,
                  [=](Index /*page*/, Range some, const Store& store) {
                    read_rows(path, place, shape, some,
                              store.reserve({some.begin * row_bytes, some.end * row_bytes}));
                    mapping->require_in_place();
                  });
  return Pages::array_of(name, pages, 0, layout);
}

Array open_dataset(const std::string& path, const std::string& place) {
  const auto finish = [&] {
    const Turn turn;
    const Object dataset(path, place);
    if (const std::size_t slash = place.rfind('/'); slash != std::string::npos && slash > 0)
      require_plain_matlab(dataset.name, Object(path, place.substr(0, slash)).id);
    require_plain_matlab(dataset.name, dataset.id);
    return as_written(open_stored(path, place, dataset), dataset.id);
  }();
  return finish();
}

}  // namespace

void shardrun_list_hdf5(const std::string& path, const std::string& place, Container& found) {
  const Turn turn;
  const Object top(path, place.empty() ? "/" : place);
  const auto add = [&](const std::string& key, const std::string& whole) {
    found.emplace_back(key, [=] { return open_dataset(path, whole); });
  };
  if (H5Iget_type(top.id) == H5I_DATASET) return add("", place);
  require_plain_matlab(top.name, top.id);
  std::vector<std::string> links;
  const auto list = [](hid_t /*group*/, const char* link, const H5L_info_t* /*info*/,
                       void* all) -> herr_t {
    static_cast<std::vector<std::string>*>(all)->emplace_back(link);
    return 0;
  };
  checked(H5Lvisit(top.id, H5_INDEX_NAME, H5_ITER_INC, list, &links), top.name);
  for (const std::string& link : links) {
    if (link.starts_with("#refs#") || link.starts_with("#subsystem#")) continue;  // MATLAB's own.
    const hid_t opened = H5Oopen(top.id, link.c_str(), H5P_DEFAULT);
    if (opened < 0) continue;  // A dangling link.
    const Handle object(opened, top.name);
    if (H5Iget_type(object) == H5I_DATASET)
      add(link, fmt::format("{}{}{}", place, place.ends_with('/') ? "" : "/", link));
  }
}

}  // namespace shardrun

// HDF5's own query for a chunk's address walks the whole index each time. Reading a chunk finds it
// at once, so the chunks are read through a file driver that only notes where it was sent.
#include "io/hdf5/places.hpp"

#include <cstring>
#include <limits>

#include "io/hdf5/handle.hpp"

namespace shardrun {
namespace {

struct Probe {
  std::span<const std::byte> file;
  /// A read into this is noted, and not done.
  const void* decoy = nullptr;
  Range noted;
};

struct ProbedFile {
  H5FD_t common;
  Probe* probe;
  haddr_t end;

  static ProbedFile& of(H5FD_t* file) { return *reinterpret_cast<ProbedFile*>(file); }
  static const ProbedFile& of(const H5FD_t* file) {
    return *reinterpret_cast<const ProbedFile*>(file);
  }
};

hid_t register_driver() {
  H5FD_class_t driver{};
#ifdef H5FD_CLASS_VERSION
  driver.version = H5FD_CLASS_VERSION;
  driver.value = H5_VFD_RESERVED + 83;
#endif
  driver.name = "shardrun";
  driver.maxaddr = std::numeric_limits<Index>::max();
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.fapl_size = sizeof(Probe*);
  driver.open = [](const char* /*name*/, unsigned /*flags*/, hid_t access, haddr_t /*most*/) {
    return &(new ProbedFile{{}, *static_cast<Probe* const*>(H5Pget_driver_info(access)), 0})
                ->common;
  };
  driver.close = [](H5FD_t* file) -> herr_t { return delete &ProbedFile::of(file), 0; };
  driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t /*kind*/) { return ProbedFile::of(file).end; };
  driver.set_eoa = [](H5FD_t* file, H5FD_mem_t /*kind*/, haddr_t end) -> herr_t {
    return ProbedFile::of(file).end = end, 0;
  };
  driver.get_eof = [](const H5FD_t* file, H5FD_mem_t /*kind*/) -> haddr_t {
    return ProbedFile::of(file).probe->file.size();
  };
  driver.read = [](H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t at,
                   std::size_t size, void* to) -> herr_t {
    Probe& probe = *ProbedFile::of(file).probe;
    if (at > probe.file.size() || size > probe.file.size() - at) return -1;
    if (to == probe.decoy) {
      probe.noted = {static_cast<Index>(at), static_cast<Index>(at + size)};
    } else {
      std::memcpy(to, probe.file.data() + at, size);
    }
    return 0;
  };
  driver.write = [](H5FD_t* /*file*/, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t /*at*/,
                    std::size_t /*size*/, const void* /*from*/) -> herr_t { return -1; };
  return H5FDregister(&driver);
}

}  // namespace

std::vector<ChunkPlace> find_places(const ChunkedDataset& dataset, Range chunks) {
  const Turn turn;
  const std::string& name = dataset.name;
  Probe probe{dataset.file->bytes(), nullptr, {}};
  Probe* const handed = &probe;
  const Handle driver(register_driver(), name);
  const Handle access(H5Pcreate(H5P_FILE_ACCESS), name);
  checked(H5Pset_driver(access, driver, static_cast<const void*>(&handed)), name);
  const Handle file(H5Fopen(name.c_str(), H5F_ACC_RDONLY, access), name);
  const Handle id(H5Rdereference2(file, H5P_DEFAULT, H5R_OBJECT, &dataset.reference), name);

  std::vector<ChunkPlace> places;
  std::vector<hsize_t> corner(dataset.grid.size());
  for (Index number = chunks.begin; number < chunks.end; ++number) {
    Index rest = number;
    for (std::size_t axis = corner.size(); axis-- > 0; rest /= dataset.grid[axis])
      corner[axis] = rest % dataset.grid[axis] * dataset.chunk[axis];
    hsize_t size = 0;
    checked(H5Dget_chunk_storage_size(id, corner.data(), &size), name);
    std::uint32_t skipped = 0;
    probe.noted = {};
    if (size <= probe.file.size()) {
      const auto untouched = std::make_unique_for_overwrite<std::byte[]>(size);
      probe.decoy = untouched.get();
      checked(H5Dread_chunk(id, H5P_DEFAULT, corner.data(), &skipped, untouched.get()), name);
      probe.decoy = nullptr;
    }
    if (probe.noted.empty() || static_cast<hsize_t>(probe.noted.size()) != size)
      refuse("{} is damaged: chunk {} is not in the file; copy or save it again", name, number);
    places.push_back({probe.noted, skipped});
  }
  return places;
}

}  // namespace shardrun

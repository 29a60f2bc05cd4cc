// Where a dataset's chunks lie in its file.
#pragma once

#include <hdf5.h>

#include <vector>

#include "io/file.hpp"
#include "shardrun/array.hpp"

namespace shardrun {

struct ChunkPlace {
  /// In bytes, and within the file.
  Range stored;
  /// A bit for each filter that was left out for this chunk.
  std::uint64_t skipped_filters;
};

struct ChunkedDataset {
  std::string name;
  std::shared_ptr<const Mapping> file;
  hobj_ref_t reference;
  Shape chunk;
  /// The count of chunks along each axis.
  Shape grid;
};

std::vector<ChunkPlace> find_places(const ChunkedDataset& dataset, Range chunks);

}  // namespace shardrun

// Writes an index's files. The caller holds the index's lock.
#pragma once

#include "search/index/gallery.hpp"

namespace shardrun::search {

/// Writes a `gallery` that has not been changed into a new data folder, makes that the index, and
/// removes the earlier data folders.
void write_whole_index(Context& context, const Gallery& gallery, const std::string& folder);

/// Appends what has changed in the `gallery` since it was opened from the manifest with this
/// `text`. Returns the new manifest's text.
std::string write_index_changes(Context& context, const Gallery& gallery, const std::string& folder,
                                const std::string& text);

/// Whether a name in an index's folder is that of a data folder, in use or left over.
bool is_data_folder(std::string_view name);

}  // namespace shardrun::search

// A gallery in a folder. docs/index.md describes the format.
//
// The data files only grow, and index.json says how much of each counts. An update writes past
// those ends, syncs, and then replaces index.json by renaming. So it is whole or absent, and a
// reader sees what the index.json that it read describes.
#pragma once

#include "search/index/gallery.hpp"

namespace shardrun::search {

/// Writes a `gallery` that has not been changed. `overwrite` lets it replace an index. Not
/// collective.
void save_gallery(Context& context, const Gallery& gallery, const std::string& folder,
                  bool overwrite);

/// Not collective: opens the index, calls `edit` and writes the changes, while other writers wait.
/// If it `compacts`, it writes the index anew without the removed rows. Returns the count of rows
/// that are left.
Index change_index(Context& context, const std::string& folder,
                   const std::function<void(Gallery&)>& edit, bool compacts);

/// A saved index that stays open, without a lock.
class Store {
 public:
  explicit Store(std::string folder) : folder_(std::move(folder)) {}

  /// Collective: all ranks see the same state of the index, even while it is being replaced.
  [[nodiscard]] Gallery open(Team& team);
  /// Not collective: writes what has changed in the `gallery` that `open` gave. It fails if another
  /// process has changed the index since.
  void update(Context& context, const Gallery& gallery);
  /// Tells the state that `open` gave from any other.
  [[nodiscard]] const std::string& manifest_text() const { return text_; }

 private:
  std::string folder_;
  /// The text of index.json, as it was last read or written here.
  std::string text_;
};

}  // namespace shardrun::search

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

class Store {
 public:
  /// Collective: all ranks see the same state of the index.
  Store(Team& team, std::string folder);

  [[nodiscard]] Gallery open() const;
  /// Not collective: writes what has changed in the `gallery` that `open` gave. It fails if another
  /// process has changed the index since.
  void update(Context& context, const Gallery& gallery);

  /// Not collective: opens, changes and updates, while other writers wait.
  static Gallery change(Context& context, const std::string& folder,
                        const std::function<void(Gallery&)>& edit);

 private:
  void write_changes(Context& context, const Gallery& gallery);

  std::string folder_;
  /// Of index.json.
  std::string text_;
};

}  // namespace shardrun::search

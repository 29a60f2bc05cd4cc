#include "search/index/store.hpp"

#include <thread>

#include "io/shared_files.hpp"
#include "search/index/manifest.hpp"
#include "search/index/writer.hpp"

namespace shardrun::search {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockName = "lock";

Names open_stored_names(const IndexFiles& files) {
  const File file = File::for_reading(files.names());
  if (file.size() < files.manifest.name_bytes) refuse_damaged(file.name());
  return [text = std::make_shared<const Mapping>(file, files.manifest.name_bytes),
          places = files.name_places().open(files.manifest.rows), path = file.name()](Index row) {
    std::array<Index, 3> place{};
    places.copy_to(3 * row, std::span<Index>(place));
    const std::string_view name = text->text().substr(place[0], place[1]);
    if (static_cast<Index>(checksum_of(name)) != place[2]) refuse_damaged(path);
    return name;
  };
}

Gallery open_stored_gallery(const std::string& folder, const std::string& text) {
  const Manifest manifest = parse_manifest(folder, text);
  const IndexFiles files(folder, manifest);
  const auto column = [&](const char* name, Index count) {
    return files.file(name).open(count).reshaped({count});
  };
  Gallery::Contents contents{.metric = metric_named(manifest.metric),
                             .vectors = files.vectors().open(manifest.rows).renamed(folder),
                             .ids = column("ids", manifest.rows),
                             .ordered_rows = manifest.ordered_rows,
                             .next_id = manifest.next_id,
                             .removed = column("removed", manifest.removed).to_vector<Index>()};
  if (manifest.has_order) contents.order = column("order", manifest.ordered_rows);
  // N rising ids that are all below N can only be the rows' numbers.
  if (!manifest.has_order && manifest.ordered_rows == manifest.rows &&
      manifest.next_id == manifest.rows)
    contents.ids.reset();
  if (manifest.has_names) contents.names = open_stored_names(files);
  if (manifest.terms > 0) {
    const Index tiles = manifest.rows / kPlaneRows;
    contents.planes = {files.quantiser().open(1).to_vector<double>(),
                       {files.planes(0).open(tiles), files.planes(1).open(tiles)},
                       0,
                       {0, tiles * kPlaneRows}};
  }
  return Gallery(std::move(contents));
}

/// Waits until no other process writes to the index. That holds until the file is closed.
File lock_index(Context& context, const std::string& folder) {
  File file = File::for_writing(fs::path(folder) / kLockName);
  Lock lock = try_lock(file);
  for (; lock == Lock::HeldElsewhere; lock = try_lock(file)) {
    context.poll();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (lock == Lock::Unsupported)
    fail("the file system of {} has no locks, so two writers could spoil the index; use another",
         folder);
  return file;
}

void require_room_for_index(const std::string& folder, bool overwrite) {
  if (fs::exists(folder) && !fs::is_directory(folder))
    refuse("{} is a file; name a new folder for the index", folder);
  fs::create_directories(folder);
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = path.filename();
    const bool is_manifest = name == kManifestName && read_manifest(folder).contains(kIndexProgram);
    if (is_manifest && !overwrite)
      refuse("{} already holds an index; add --overwrite to replace it", folder);
    if (!is_manifest && name != kLockName && name != kNextManifestName && !is_data_folder(name))
      refuse("{} holds {}, which is not part of an index; name a new folder", folder, name);
  }
}

}  // namespace

void save_gallery(Context& context, const Gallery& gallery, const std::string& folder,
                  bool overwrite) {
  // First so that no other folder gets a lock file, and again in case another writer came first.
  require_room_for_index(folder, overwrite);
  const File lock = lock_index(context, folder);
  require_room_for_index(folder, overwrite);
  write_whole_index(context, gallery, folder);
}

Index change_index(Context& context, const std::string& folder,
                   const std::function<void(Gallery&)>& edit, bool compacts) {
  read_manifest(folder);  // So that no other folder gets a lock file.
  const File lock = lock_index(context, folder);
  const std::string text = read_manifest(folder);
  Gallery gallery = open_stored_gallery(folder, text);
  edit(gallery);
  if (compacts) {
    write_whole_index(context, gallery.compacted(), folder);
  } else {
    write_index_changes(context, gallery, folder, text);
  }
  return gallery.size();
}

Gallery Store::open(Team& team) {
  const auto latest_text = [&] {
    std::string text = team.is_root() ? read_manifest(folder_) : "";
    team.broadcast(text);
    return text;
  };
  // A writer that replaces the index removes the old data files, perhaps before all ranks have
  // opened them. It has replaced the manifest by then, which tells this case from damage.
  for (text_ = latest_text();;) {
    try {
      std::optional<Gallery> gallery;
      team.together([&] { gallery.emplace(open_stored_gallery(folder_, text_)); });
      return std::move(*gallery);
    } catch (const Error&) {
      std::string text = latest_text();
      if (text == text_) throw;
      text_ = std::move(text);
    }
  }
}

void Store::update(Context& context, const Gallery& gallery) {
  const File lock = lock_index(context, folder_);
  if (read_manifest(folder_) != text_)
    fail("another process has changed the index in {}; start again to see that", folder_);
  text_ = write_index_changes(context, gallery, folder_, text_);
}

}  // namespace shardrun::search

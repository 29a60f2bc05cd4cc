#include "search/index/store.hpp"

#include <filesystem>
#include <mutex>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "io/checked_file.hpp"
#include "io/records.hpp"
#include "io/shared_files.hpp"
#include "search/quantiser.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun::search {
namespace {

namespace fs = std::filesystem;

constexpr int kIndexFormat = 1;
constexpr const char* kIndexProgram = "shardrun index";
constexpr const char* kManifestName = "index.json";
constexpr std::string_view kDataPrefix = "data-";

struct Manifest {
  std::string program = kIndexProgram;
  int format = kIndexFormat;
  /// The folder of the data files. A new index has a new one, which also seeds the checksums.
  std::string data;
  std::string metric;
  std::string dtype;
  Index dims = 0;
  /// Of a row's bound. With 0, there are no planes.
  int terms = 0;
  Index rows = 0;
  Index removed = 0;
  Index next_id = 0;
  Index ordered_rows = 0;
  bool has_order = false;
  bool has_names = false;
  Index name_bytes = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, program, format, data, metric, dtype, dims, terms,
                                   rows, removed, next_id, ordered_rows, has_order, has_names,
                                   name_bytes)

std::uint64_t checksum_of(std::string_view text) {
  return checksum(std::as_bytes(std::span(text)), 0);
}

std::string text_of(const Manifest& manifest) {
  nlohmann::json json = manifest;
  json["checksum"] = fmt::format("{:016x}", checksum_of(json.dump()));
  return json.dump(2) + '\n';
}

std::string read_manifest(const std::string& folder) {
  const fs::path path = fs::path(folder) / kManifestName;
  if (!fs::exists(path)) refuse("{} holds no index; make one with `shardrun index`", folder);
  return std::string(Mapping(File::for_reading(path)).text());
}

Manifest parse_manifest(const std::string& folder, const std::string& text) {
  const std::string path = fs::path(folder) / kManifestName;
  try {
    const auto json = nlohmann::json::parse(text);
    if (json.at("program") == kIndexProgram && json.at("format").get<int>() > kIndexFormat)
      refuse("{} has format {}, which needs a later shardrun", path, json.at("format").get<int>());
    const auto manifest = json.get<Manifest>();
    if (nlohmann::json::parse(text_of(manifest)) == json) return manifest;
  } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): it is refused below
  }
  refuse_damaged(path);
}

struct IndexFiles {
  IndexFiles(const std::string& folder, const Manifest& of)
      : data(fs::path(folder) / of.data), manifest(of) {}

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

  fs::path data;
  const Manifest& manifest;
};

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

/// Appends to the data files, and in the end makes that count.
class IndexWriter {
 public:
  IndexWriter(Context& context, std::string folder, Manifest manifest)
      : context_(context),
        folder_(std::move(folder)),
        manifest_(std::move(manifest)),
        files_(folder_, manifest_) {}

  /// Makes the files of an index with no rows yet, and returns its quantiser.
  std::vector<double> create(const Gallery& gallery) {
    const Problem problem = gallery.problem_of(Range{0, gallery.rows()});
    std::vector<double> numbers;
    const auto fit = [&]<class T>(T /*type*/) {
      const FittedQuantiser<T> fitted(problem, {0, gallery.rows()}, {});
      manifest_.terms = fitted.quantiser().term_count();
      numbers = fitted.numbers();
    };
    if (gallery.dims() <= kMostScreenedDims)
      gallery.dtype() == kDType<float> ? fit(float{}) : fit(double{});
    put<double>(files_.quantiser(), 0, numbers);
    for (const CheckedFile& file : {files_.vectors(), files_.file("ids"), files_.file("removed"),
                                    files_.planes(0), files_.planes(1), files_.name_places()})
      put<std::byte>(file, 0, {});
    const auto& order = gallery.contents().order;
    put<Index>(files_.file("order"), 0, order ? order->to_vector<Index>() : std::vector<Index>());
    File::for_writing(files_.names()).close();
    return numbers;
  }

  void append(const Gallery& gallery, const std::vector<double>& quantiser) {
    const Gallery::Contents& contents = gallery.contents();
    gallery.dtype() == kDType<float> ? append_rows<float>(gallery, quantiser)
                                     : append_rows<double>(gallery, quantiser);
    if (contents.names && gallery.rows() > manifest_.rows) append_names(gallery);
    if (std::ssize(contents.removed) > manifest_.removed)
      put(files_.file("removed"), manifest_.removed,
          std::span(contents.removed).subspan(manifest_.removed));
    manifest_.rows = gallery.rows();
    manifest_.removed = std::ssize(contents.removed);
    manifest_.next_id = contents.next_id;
    manifest_.ordered_rows = contents.ordered_rows;
  }

  /// Returns the new text of the manifest.
  std::string commit() {
    for (const auto& [path, file] : written_) file.sync();
    sync_to_disk(files_.data);
    const std::string text = text_of(manifest_);
    const fs::path path = fs::path(folder_) / kManifestName;
    const std::string next = path.string() + ".next";
    fs::remove(next);
    File file = File::for_writing(next);
    file.write(0, std::as_bytes(std::span(text)));
    file.close();
    sync_to_disk(next);
    fs::rename(next, path);
    sync_to_disk(folder_);
    return text;
  }

 private:
  template <class T>
  void put(const CheckedFile& file, Index first, std::span<const T> values) {
    file.write(first, std::as_bytes(values));
    const std::scoped_lock lock(mutex_);
    written_.emplace(file.path, file);
  }

  template <class T>
  void append_rows(const Gallery& gallery, const std::vector<double>& numbers) {
    const Problem problem = gallery.problem_of(Range{0, gallery.rows()});
    std::optional<FittedQuantiser<T>> fitted;
    if (manifest_.terms > 0) fitted.emplace(problem, numbers);
    const Range all{manifest_.rows / kPlaneRows * kPlaneRows, gallery.rows()};
    if (gallery.rows() == manifest_.rows) return;
    // Long writes of planes leave large pages in the file cache, which a search maps sooner.
    const int threads = context_.resources().threads;
    const Index bytes = std::min(16 * kMiB, context_.resources().host_memory / 8 / threads);
    const Index tiles = std::min(ceil_div(bytes, files_.planes(1).length),
                                 ceil_div(all.size(), kPlaneRows * threads));
    context_.begin_stage("index", static_cast<double>(all.size()));
    context_.parallel(all, std::max<Index>(tiles, 1) * kPlaneRows, threads,
                      [&](Range run, int /*worker*/) {
                        append_run<T>(problem, fitted ? &fitted->quantiser() : nullptr, run);
                        context_.advance(static_cast<double>(run.size()));
                      });
  }

  /// `run` starts a tile, which may have some rows already.
  template <class T>
  void append_run(const Problem& problem, const Quantiser<T>* quantiser, Range run) {
    std::array<std::vector<std::byte>, kPlaneBits.size()> levels;
    std::vector<T> scratch;
    for_pieces(
        run, round_up(ceil_div(kMiB / kBytes<T>, problem.dims()), kPlaneRows), [&](Range some) {
          const Range added{std::max(some.begin, manifest_.rows), some.end};
          const auto values = problem.gallery.read(added, scratch);
          problem.check_rows(problem.gallery, added.begin, values);
          put(files_.vectors(), added.begin, values);
          std::vector<Index> ids;
          for (Index row = added.begin; row < added.end; ++row) ids.push_back(problem.id_of(row));
          put<Index>(files_.file("ids"), added.begin, ids);
          if (quantiser == nullptr) return;
          PlaneTiles tiles{};
          for (std::size_t level = 0; level < levels.size(); ++level) {
            const Index length = files_.planes(level).length;
            levels[level].resize(run.size() / kPlaneRows * length);
            tiles[level] = levels[level].data() + (some.begin - run.begin) / kPlaneRows * length;
          }
          code_planes(problem, *quantiser, {some.begin, some.end / kPlaneRows * kPlaneRows}, tiles);
        });
    for (std::size_t level = 0; level < levels.size() && !levels[level].empty(); ++level)
      put<std::byte>(files_.planes(level), run.begin / kPlaneRows, levels[level]);
  }

  void append_names(const Gallery& gallery) {
    File file = File::for_writing(files_.names());
    for_pieces({manifest_.rows, gallery.rows()}, 16 * kKiB, [&](Range some) {
      std::string text;
      std::vector<Index> places;
      for (Index row = some.begin; row < some.end; ++row) {
        const std::string_view name = gallery.name_of(row);
        places.append_range(std::array{manifest_.name_bytes + std::ssize(text), std::ssize(name),
                                       static_cast<Index>(checksum_of(name))});
        text += name;
      }
      file.write(manifest_.name_bytes, std::as_bytes(std::span(text)));
      manifest_.name_bytes += std::ssize(text);
      put<Index>(files_.name_places(), some.begin, places);
    });
    file.close();
    sync_to_disk(files_.names());
  }

  Context& context_;
  std::string folder_;
  Manifest manifest_;
  IndexFiles files_;
  std::mutex mutex_;
  std::map<std::string, CheckedFile> written_;
};

/// Waits until no other process writes to the index. That holds until the file is closed.
File lock_index(Context& context, const std::string& folder) {
  File file = File::for_writing(fs::path(folder) / "lock");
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

bool is_data_folder(const fs::path& path) {
  const std::string name = path.filename();
  return name.size() == kDataPrefix.size() + 16 && name.starts_with(kDataPrefix) &&
         name.find_first_not_of("0123456789abcdef", kDataPrefix.size()) == std::string::npos;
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
    if (!is_manifest && name != "lock" && name != "index.json.next" && !is_data_folder(path))
      refuse("{} holds {}, which is not part of an index; name a new folder", folder, name);
  }
}

void remove_data_but(const std::string& folder, const std::string& kept) {
  // A reader on NFS may keep a file from going; the next index that is saved here removes it.
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (is_data_folder(path) && path.filename() != kept) fs::remove_all(path, ignored);
  }
}

}  // namespace

void save_gallery(Context& context, const Gallery& gallery, const std::string& folder,
                  bool overwrite) {
  require_room_for_index(folder, overwrite);
  const File lock = lock_index(context, folder);
  require_room_for_index(folder, overwrite);
  std::random_device random;
  const Manifest manifest{.data = fmt::format("{}{:08x}{:08x}", kDataPrefix, random(), random()),
                          .metric = kMetricNames[std::to_underlying(gallery.contents().metric)],
                          .dtype = gallery.dtype().name(),
                          .dims = gallery.dims(),
                          .has_order = gallery.contents().order.has_value(),
                          .has_names = static_cast<bool>(gallery.contents().names)};
  const fs::path data = fs::path(folder) / manifest.data;
  fs::create_directory(data);
  IndexWriter writer(context, folder, manifest);
  try {
    writer.append(gallery, writer.create(gallery));
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(data, ignored);
    throw;
  }
  sync_to_disk(folder);
  writer.commit();
  sync_to_disk(fs::canonical(folder).parent_path());
  remove_data_but(folder, manifest.data);
}

Store::Store(Team& team, std::string folder) : folder_(std::move(folder)) {
  if (team.is_root()) text_ = read_manifest(folder_);
  team.broadcast(text_);
}

Gallery Store::open() const {
  const Manifest manifest = parse_manifest(folder_, text_);
  const IndexFiles files(folder_, manifest);
  const auto column = [&](const char* name, Index count) {
    return files.file(name).open(count).reshaped({count});
  };
  Gallery::Contents contents{.metric = metric_named(manifest.metric),
                             .vectors = files.vectors().open(manifest.rows).renamed(folder_),
                             .ids = column("ids", manifest.rows),
                             .ordered_rows = manifest.ordered_rows,
                             .next_id = manifest.next_id,
                             .removed = column("removed", manifest.removed).to_vector<Index>()};
  if (manifest.has_order) contents.order = column("order", manifest.ordered_rows);
  // So many rising ids below that count can only be the rows' numbers.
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

void Store::write_changes(Context& context, const Gallery& gallery) {
  const auto& planes = gallery.contents().planes;
  IndexWriter writer(context, folder_, parse_manifest(folder_, text_));
  writer.append(gallery, planes ? planes->quantiser : std::vector<double>());
  text_ = writer.commit();
}

void Store::update(Context& context, const Gallery& gallery) {
  const File lock = lock_index(context, folder_);
  if (read_manifest(folder_) != text_)
    fail("another process has changed the index in {}; start again to see that", folder_);
  write_changes(context, gallery);
}

Gallery Store::change(Context& context, const std::string& folder,
                      const std::function<void(Gallery&)>& edit) {
  read_manifest(folder);  // So that no other folder gets a lock file.
  const File lock = lock_index(context, folder);
  Team alone;
  Store store(alone, folder);
  Gallery gallery = store.open();
  edit(gallery);
  store.write_changes(context, gallery);
  return gallery;
}

}  // namespace shardrun::search

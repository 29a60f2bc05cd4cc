#include "search/index/writer.hpp"

#include <map>
#include <mutex>
#include <random>

#include "io/shared_files.hpp"
#include "search/index/manifest.hpp"

namespace shardrun::search {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDataPrefix = "data-";

/// Appends to the data files. Readers see none of it until `commit` has replaced the manifest.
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
    return write_manifest(folder_, manifest_);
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

  /// `run` starts at a tile of the planes, whose first rows may be stored already.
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

/// `kept` is a text that names the data folder to keep.
void remove_data_but(const std::string& folder, const std::string& kept) {
  // A reader on NFS may keep a file from going; the next index that is saved here removes it.
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = path.filename();
    if (is_data_folder(name) && !kept.contains(name)) fs::remove_all(path, ignored);
  }
}

}  // namespace

void write_whole_index(Context& context, const Gallery& gallery, const std::string& folder) {
  // Writers that were killed have left their copies. The manifest may be the last one's, unsynced.
  sync_to_disk(folder);
  remove_data_but(folder,
                  fs::exists(fs::path(folder) / kManifestName) ? read_manifest(folder) : "");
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

std::string write_index_changes(Context& context, const Gallery& gallery, const std::string& folder,
                                const std::string& text) {
  const auto& planes = gallery.contents().planes;
  IndexWriter writer(context, folder, parse_manifest(folder, text));
  writer.append(gallery, planes ? planes->quantiser : std::vector<double>());
  return writer.commit();
}

bool is_data_folder(std::string_view name) {
  return name.size() == kDataPrefix.size() + 16 && name.starts_with(kDataPrefix) &&
         name.find_first_not_of("0123456789abcdef", kDataPrefix.size()) == std::string::npos;
}

}  // namespace shardrun::search

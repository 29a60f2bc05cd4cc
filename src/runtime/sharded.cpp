#include "runtime/sharded.hpp"

#include <algorithm>
#include <list>

#include "runtime/gpu_arrays.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun {
namespace {

/// What one fetch brings at most.
constexpr Index kFetchedPageBytes = kMiB;
/// Beside the pages of an even share, for reads that stray beyond it.
constexpr Index kSparePages = 16;

/// Consecutive elements that one rank has.
struct HeldRun {
  Range elements;
  int rank;
  Index offer;
};

class ShardedSource final : public Source {
 public:
  /// Collective.
  ShardedSource(Team& team, std::shared_ptr<ShardServer> server, DType dtype, Index size,
                const std::map<Index, Array>& own)
      : server_(std::move(server)),
        dtype_(dtype),
        most_pages_(size * dtype.bytes / team.size() / kFetchedPageBytes + kSparePages) {
    std::vector<HeldRun> offered;
    for (const auto& [first, array] : own) {
      if (array.size() == 0) continue;
      own_[first] = std::make_shared<const Array>(array);
      offered.push_back({{first, first + array.size()}, team.rank(), server_->offer(own_[first])});
    }
    for (const auto& theirs : team.all_gather<HeldRun>(offered)) runs_.append_range(theirs);
    std::ranges::sort(runs_, {}, [](const HeldRun& run) { return run.elements.begin; });
    Index reached = 0;
    for (const HeldRun& run : runs_)
      reached = run.elements.begin == reached ? run.elements.end : -1;
    if (reached != size) fail("the ranks must write each element of an output once");
  }

  [[nodiscard]] const std::byte* view(Range elements) const override {
    const Range held = run_at(elements.begin).elements;
    const auto own = own_.find(held.begin);
    if (own == own_.end() || elements.end > held.end) return nullptr;
    return own->second->source().view({elements.begin - held.begin, elements.end - held.begin});
  }

  void copy(Range elements, Destination destination) const override {
    std::visit(
        [&]<class T>(std::span<T> out) {
          const Index width = std::is_same_v<T, std::byte> ? dtype_.bytes : 1;
          for (Index at = elements.begin; at < elements.end;) {
            const auto [first, array] = holder_of(at);
            const Index count = std::min(first + array->size(), elements.end) - at;
            array->copy_to(at - first, out.subspan((at - elements.begin) * width, count * width));
            at += count;
          }
        },
        destination);
  }

  void require_unchanged() const override {
    for (const auto& own : own_) own.second->require_unchanged();
  }
  [[nodiscard]] const OwnRows* own_rows() const override { return rows ? &*rows : nullptr; }

  void add_keepers(int count) const {
    const std::scoped_lock lock(mutex_);
    drop_stale_pages();
    keepers_ += count;
  }

  std::optional<OwnRows> rows;

 private:
  /// An array, with the number of its first element.
  using Holder = std::pair<Index, std::shared_ptr<const Array>>;

  [[nodiscard]] const HeldRun& run_at(Index element) const {
    return *std::ranges::partition_point(
        runs_, [&](const HeldRun& run) { return run.elements.end <= element; });
  }

  void drop_stale_pages() const {
    if (std::exchange(call_, server_->call_number()) == server_->call_number() || keepers_ > 0)
      return;
    places_.clear();
    pages_.clear();
  }

  /// One of this rank's own runs, or a fetched page of another's.
  [[nodiscard]] Holder holder_of(Index element) const {
    const HeldRun& run = run_at(element);
    if (const auto own = own_.find(run.elements.begin); own != own_.end()) return *own;
    const Index length = kFetchedPageBytes / dtype_.bytes;
    const Index begin = (element - run.elements.begin) / length * length;
    const Range within{begin, std::min(begin + length, run.elements.size())};
    const Index first = run.elements.begin + begin;

    const std::scoped_lock lock(mutex_);
    drop_stale_pages();
    if (const auto found = places_.find(first); found != places_.end()) {
      pages_.splice(pages_.begin(), pages_, found->second);
      return pages_.front();
    }
    const Buffer<std::byte> bytes(within.size() * dtype_.bytes);
    server_->fetch(run.rank, run.offer, within,
                   std::span(bytes.data(), within.size() * dtype_.bytes));
    if (std::ssize(pages_) == most_pages_) {
      places_.erase(pages_.back().first);
      pages_.pop_back();
    }
    pages_.emplace_front(first, std::make_shared<const Array>(Array::over(
                                    "", dtype_, {within.size()}, bytes.data(), bytes.owner())));
    places_[first] = pages_.begin();
    return pages_.front();
  }

  std::shared_ptr<ShardServer> server_;
  DType dtype_;
  Index most_pages_;
  std::map<Index, std::shared_ptr<const Array>> own_;
  /// All ranks', in order.
  std::vector<HeldRun> runs_;

  mutable std::mutex mutex_;
  /// The latest in use comes first.
  mutable std::list<Holder> pages_;
  mutable std::map<Index, std::list<Holder>::iterator> places_;
  mutable Index call_ = 0;
  mutable int keepers_ = 0;
};

}  // namespace

Array join_rows(Team& team, const std::shared_ptr<ShardServer>& server, const Array& own) {
  // An array that was made with no arguments has no name.
  const auto names = team.all_gather(own.name());
  const auto named = std::ranges::find_if_not(names, &std::string::empty);
  const std::string name = named != names.end() ? *named : "";
  if (own.has_source() && name != own.name()) {
    refuse(
        "rank {} shards {} where rank {} shards {}; give all the same arrays and columns, in one "
        "order",
        team.rank(), own.name(), named - names.begin(), name);
  }
  // The type, and then the shape.
  Shape form{own.dtype().kind, own.dtype().bytes};
  form.append_range(own.shape());
  const auto forms = team.all_gather<Index>(form);
  const auto has_rows = [](const Shape& other) { return other[2] > 0; };
  // A rank with no rows need not know their type or length.
  const auto filled = std::ranges::find_if(forms, has_rows);
  const Shape& model = filled != forms.end() ? *filled : forms.front();
  const DType dtype{static_cast<char>(model[0]), static_cast<int>(model[1])};
  Shape shape(model.begin() + 2, model.end());
  const Shape first_shape = shape;
  shape.front() = own.rows();
  if (own.rows() > 0 && (own.dtype() != dtype || own.shape() != shape)) {
    refuse("{} is {} {} on rank {} and {} {} on rank {}; give every rank rows of one form",
           own.name(), own.dtype().name(), format_shape(own.shape()), team.rank(), dtype.name(),
           format_shape(first_shape), filled - forms.begin());
  }
  Index first = 0;
  shape.front() = 0;
  for (int rank = 0; rank < team.size(); ++rank) {
    if (rank == team.rank()) first = shape.front();
    shape.front() += forms[rank][2];
  }
  const Array part = own.has_source() ? own : Array::over(name, dtype, {0}, nullptr);
  const auto source = std::make_shared<ShardedSource>(
      team, server, dtype, element_count(shape),
      std::map<Index, Array>{{first * own.row_length(), settled(part)}});
  source->rows = {part, {first, first + own.rows()}, shape.front()};
  return {name, dtype, shape, source};
}

Array join_runs(Team& team, const std::shared_ptr<ShardServer>& server, const std::string& name,
                DType dtype, const Shape& shape, const std::map<Index, Array>& own) {
  return {name, dtype, shape,
          std::make_shared<ShardedSource>(team, server, dtype, element_count(shape), own)};
}

std::shared_ptr<const void> keep_fetched_rows(const Array& array) {
  const auto* sharded = dynamic_cast<const ShardedSource*>(&array.source());
  if (sharded == nullptr) return nullptr;
  sharded->add_keepers(1);
  return std::shared_ptr<const ShardedSource>(sharded,
                                              [array](auto* kept) { kept->add_keepers(-1); });
}

}  // namespace shardrun

#include "search/index/gallery.hpp"

#include <numeric>
#include <ranges>

#include "shardrun/formula.hpp"
#include "shardrun/lines.hpp"

namespace shardrun::search {
namespace {

Index whole_at(const Array& array, Index element) {
  Index value = 0;
  array.copy_to(element, std::span(&value, 1));
  return value;
}

Array column_of(const char* name, std::vector<Index> values) {
  const Shape shape{std::ssize(values)};
  return Array::of(name, shape, std::move(values));
}

std::vector<Index> ids_for(const Array& given, Index count) {
  std::vector<Index> ids = whole_numbers(given, "ids");
  if (std::ssize(ids) != count)
    refuse("{} has {} ids for {} rows; give one for each", given.name(), ids.size(), count);
  for (Index i = 0; i < count; ++i) {
    if (ids[i] < 0 || ids[i] == kNone)
      given.refuse_value(i, std::to_string(ids[i]), "an id is from 0 to 2^63 - 2");
  }
  return ids;
}

/// The places of `ids`, by rising id. It refuses an id that comes twice.
std::vector<Index> order_of(const std::vector<Index>& ids, const Array& given) {
  std::vector<Index> order(ids.size());
  std::ranges::iota(order, 0);
  const auto id_at = [&](Index place) { return ids[place]; };
  std::ranges::stable_sort(order, {}, id_at);
  if (const auto twice = std::ranges::adjacent_find(order, {}, id_at); twice != order.end())
    given.refuse_value(twice[1], std::to_string(ids[*twice]), "an earlier row has that id too");
  return order;
}

Array as_matrix(const Array& array, const char* option) {
  const Array matrix = array.squeezed(2);
  if (matrix.shape().size() != 2) {
    refuse("{} is {}; --{} needs one vector in each row, as [rows, dimensions]", array.name(),
           format_shape(array.shape()), option);
  }
  return matrix;
}

/// Refuses a value that is finite in `given`, and became infinite among `rounded`.
template <class T>
void require_in_range(const Array& given, Index first, std::span<const T> rounded) {
  if (given.dtype() == kDType<T>) return;
  const auto found = std::ranges::find_if(rounded, [](T value) { return std::isinf(value); });
  const Index at = first + (found - rounded.begin());
  if (found != rounded.end() && std::isfinite(given.value(at)))
    given.refuse_value(at, fmt::format("{}", given.value(at)),
                       "that is too large for this index's float32");
}

bool rises(const std::vector<Index>& ids) {
  return std::ranges::adjacent_find(ids, std::greater_equal()) == ids.end();
}

}  // namespace

Metric metric_named(std::string_view name) {
  return static_cast<Metric>(std::ranges::find(kMetricNames, name) - kMetricNames.begin());
}

Array as_gallery(const Array& array) {
  constexpr Index kMostDims = Index{1} << 24;
  const Array matrix = as_matrix(array, "gallery");
  if (matrix.row_length() < 1 || matrix.row_length() > kMostDims)
    refuse("{} is {}; a row needs 1 to {} values", matrix.name(), format_shape(matrix.shape()),
           kMostDims);
  return matrix;
}

Array as_rows(const Array& array, Index dims, const char* option) {
  const bool is_one_vector =
      array.squeezed(1).shape().size() <= 1 && (array.shape().size() < 2 || array.size() == dims);
  if (array.shape().size() >= 2 && array.shape().back() == dims) return as_matrix(array, option);
  return is_one_vector && array.size() > 0 ? array.reshaped({1, array.size()})
                                           : as_matrix(array, option);
}

std::vector<Index> whole_numbers(const Array& array, const char* option) {
  const Array column =
      array.as_vector(fmt::format("--{} needs one column of whole numbers", option));
  const DType dtype = column.dtype();
  if (dtype.kind == 'b') refuse("{} is a mask; --{} needs whole numbers", array.name(), option);
  if (dtype.kind == 'f') {
    // Past this, a float may be a whole number that was rounded.
    const double most = dtype.bytes == 2 ? 0x1p11 : (dtype.bytes == 4 ? 0x1p24 : 0x1p53);
    const auto values = column.finite_values();
    column.require_each(
        0, values,
        fmt::format("--{} needs whole numbers, and large ones stored as integers", option),
        [&](Index i) { return values[i] == std::floor(values[i]) && std::abs(values[i]) < most; });
  }
  std::vector<Index> numbers = column.to_vector<Index>();
  for (Index i = 0; dtype.kind == 'u' && i < std::ssize(numbers); ++i) {
    if (numbers[i] < 0) {
      column.refuse_value(i, std::to_string(static_cast<std::uint64_t>(numbers[i])),
                          fmt::format("--{} needs numbers below 2^63", option));
    }
  }
  return numbers;
}

Names open_names(const std::string& location, const Array& matrix) {
  // If the names come from the gallery's own file, as for word vectors, they are its first column.
  const auto lines = std::make_shared<const Lines>(
      Lines::open(location == matrix.name() ? location + ":0" : location));
  if (matrix.rows() < lines->filled_size() || matrix.rows() > lines->size()) {
    refuse(
        "{} has {} lines and the gallery has {} rows; give one name on each line, with no header",
        lines->name(), lines->filled_size(), matrix.rows());
  }
  return [lines](Index row) { return (*lines)[row]; };
}

Gallery::Gallery(Contents contents)
    : contents_(std::move(contents)),
      vectors_(contents_.vectors, dtype()),
      removed_(contents_.removed) {
  ids_ = {contents_.ids ? *contents_.ids : formula_array<Index>("ids", {rows()}, std::identity()),
          kDType<Index>};
  std::ranges::sort(removed_);
}

Gallery Gallery::of(Metric metric, const Array& vectors, const std::optional<Array>& ids,
                    Names names, Index least_next_id) {
  Contents contents{.metric = metric,
                    .vectors = vectors,
                    .ordered_rows = vectors.rows(),
                    .next_id = vectors.rows(),
                    .names = std::move(names)};
  if (ids) {
    std::vector<Index> values = ids_for(*ids, vectors.rows());
    if (!rises(values)) contents.order = column_of("order", order_of(values, *ids));
    contents.next_id = std::max(values.empty() ? 0 : std::ranges::max(values) + 1, least_next_id);
    contents.ids = column_of("ids", std::move(values));
  }
  return Gallery(std::move(contents));
}

DType Gallery::dtype() const {
  return contents_.vectors.dtype().fits_float() ? kDType<float> : kDType<double>;
}

Problem Gallery::problem_of(Range rows) const {
  Problem problem;
  problem.gallery = vectors_.slice(rows);
  problem.metric = contents_.metric;
  problem.first_row = rows.begin;
  if (contents_.ids) problem.ids = ids_.slice(rows);
  if (rows.begin == 0) problem.planes = contents_.planes;
  return problem;
}

Problem Gallery::problem_of(std::vector<Index> rows) const {
  const auto chosen = std::make_shared<const std::vector<Index>>(std::move(rows));
  const Index count = std::ssize(*chosen);
  const auto gathered = [&]<class T>(const Array& all, const Shape& shape, T /*type*/) {
    return run_formula_array<T>(all.name(), shape, all.row_length(),
                                [all, chosen](Index i, std::span<T> row) {
                                  all.copy_to((*chosen)[i] * std::ssize(row), row);
                                });
  };
  const Array all = vectors_.slice({0, this->rows()});
  Problem problem;
  problem.gallery = dtype() == kDType<float> ? gathered(all, {count, dims()}, float{})
                                             : gathered(all, {count, dims()}, double{});
  problem.metric = contents_.metric;
  problem.ids = gathered(ids_.slice({0, this->rows()}), {count}, Index{});
  return problem;
}

Index Gallery::id_of(Index row) const {
  return contents_.ids ? ids_.at<Index>(row) : row;
}

std::string_view Gallery::name_of(Index row) const {
  const Index first = contents_.vectors.rows();
  return row < first ? contents_.names(row) : names_[row - first];
}

std::optional<Index> Gallery::row_of(Index id) const {
  if (id < 0 || id >= contents_.next_id) return std::nullopt;
  for (mapped_rows_ = std::max(mapped_rows_, contents_.ordered_rows); mapped_rows_ < rows();
       ++mapped_rows_)
    unordered_[id_of(mapped_rows_)] = mapped_rows_;
  Index row = id;
  if (const auto found = unordered_.find(id); found != unordered_.end()) {
    row = found->second;
  } else if (contents_.ids) {
    const auto row_in_order = [&](Index i) {
      return contents_.order ? whole_at(*contents_.order, i) : i;
    };
    const Index i = first_where(contents_.ordered_rows,
                                [&](Index at) { return id_of(row_in_order(at)) >= id; });
    if (i == contents_.ordered_rows || id_of(row_in_order(i)) != id) return std::nullopt;
    row = row_in_order(i);
  }
  return place_of(row) ? std::optional(row) : std::nullopt;
}

std::optional<Index> Gallery::place_of(Index row) const {
  const auto later = std::ranges::lower_bound(removed_, row);
  if (later != removed_.end() && *later == row) return std::nullopt;
  return row - (later - removed_.begin());
}

Index Gallery::row_at(Index place) const {
  return place +
         first_where(std::ssize(removed_), [&](Index i) { return removed_[i] - i > place; });
}

Gallery Gallery::compacted() const {
  const auto left = std::make_shared<std::vector<Index>>(
      std::from_range, std::views::iota(Index{0}, size()) |
                           std::views::transform([&](Index place) { return row_at(place); }));
  const Problem problem = removed_.empty() ? problem_of(Range{0, rows()}) : problem_of(*left);
  Names names;
  if (contents_.names) names = [this, left](Index row) { return name_of((*left)[row]); };
  return of(contents_.metric, problem.gallery, problem.ids.value_or(ids_.slice({0, rows()})),
            std::move(names), contents_.next_id);
}

std::vector<Index> Gallery::new_ids(const Arguments& arrays, Index count,
                                    const std::vector<Index>& removed_rows) const {
  if (!arrays.has("ids")) {
    if (contents_.next_id > kNone - count)
      refuse("the ids cannot count on past 2^63 - 2; give --ids");
    return {std::from_range, std::views::iota(contents_.next_id, contents_.next_id + count)};
  }
  const auto& given = arrays.get<Array>("ids");
  std::vector<Index> ids = ids_for(given, count);
  order_of(ids, given);
  for (Index i = 0; i < count; ++i) {
    if (const auto row = row_of(ids[i]); row && !std::ranges::binary_search(removed_rows, *row))
      given.refuse_value(i, std::to_string(ids[i]),
                         "a row of the index has that id; remove it first");
  }
  return ids;
}

Gallery::Change Gallery::plan(const Arguments& arrays, Names names, bool copies) const {
  Change change{{}, contents_.vectors.first_rows(0), {}, std::move(names)};
  if (arrays.has("remove")) {
    const auto& given = arrays.get<Array>("remove");
    for (const auto [i, id] : std::views::enumerate(whole_numbers(given, "remove"))) {
      const auto row = row_of(id);
      if (!row) given.refuse_value(i, std::to_string(id), "no row of the index has that id");
      change.removed_rows.push_back(*row);
    }
    std::ranges::sort(change.removed_rows);
    change.removed_rows.erase(std::ranges::unique(change.removed_rows).begin(),
                              change.removed_rows.end());
  }
  if (!arrays.has("add") && (arrays.has("ids") || change.names))
    refuse("ids and names go with rows to add");
  if (change.names && !contents_.names) refuse("the index has no names; make it with --names");
  if (arrays.has("add") && arrays.get<Array>("add").size() > 0) {
    const Array given = as_rows(arrays.get<Array>("add"), dims(), "add");
    if (given.row_length() != dims())
      refuse("the rows in {} have {} values, and those of the index have {}", given.name(),
             given.row_length(), dims());
    Problem checker;
    checker.gallery = change.vectors = given;
    checker.metric = contents_.metric;
    with_compute_type(dtype(), [&]<class T>(T /*type*/) {
      if constexpr (std::is_floating_point_v<T>) {
        if (copies || !given.dtype().converts_to(dtype()) ||
            given.dtype().fits_float() != dtype().fits_float())
          change.vectors = Array::of(given.name(), given.shape(), given.to_vector<T>());
        std::vector<T> scratch;
        for_pieces({0, given.rows()}, ceil_div(64 * kKiB, dims()), [&](Range some) {
          const auto values = change.vectors.read(some, scratch);
          require_in_range(given, some.begin * dims(), values);
          checker.check_rows(change.vectors, some.begin, values);
        });
      }
    });
  }
  change.ids = new_ids(arrays, change.vectors.rows(), change.removed_rows);
  return change;
}

void Gallery::apply(Change change) {
  contents_.removed.append_range(change.removed_rows);
  removed_.append_range(change.removed_rows);
  std::ranges::inplace_merge(removed_, removed_.end() - std::ssize(change.removed_rows));
  if (change.ids.empty()) return;

  const Index count = std::ssize(change.ids);
  const bool goes_on = rises(change.ids) && change.ids.front() >= contents_.next_id;
  if (goes_on && !contents_.order && contents_.ordered_rows == rows())
    contents_.ordered_rows += count;
  if (!contents_.ids && !(goes_on && change.ids.back() == rows() + count - 1))
    contents_.ids = ids_.slice({0, rows()});
  contents_.next_id = std::max(contents_.next_id, std::ranges::max(change.ids) + 1);
  for (Index i = 0; i < count && contents_.names; ++i)
    names_.emplace_back(change.names ? change.names(i) : "");
  vectors_.add(change.vectors);
  ids_.add(column_of("ids", std::move(change.ids)));
}

}  // namespace shardrun::search

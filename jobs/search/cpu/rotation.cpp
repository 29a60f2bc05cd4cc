#include "search/cpu/rotation.hpp"

#include <numeric>
#include <random>

namespace shardrun::search {
namespace {

constexpr Index kFittedRows = 2048;
constexpr Index kTriedQueries = 64;
constexpr int kPowerSteps = 5;

// Rough cycles, by which the choices are made.
constexpr double kFloatProduct = 1 / 12.0;
double screening_cycles(Index dims) {
  return static_cast<double>(dims + 24) / 46;
}

Index most_axes(Index dims) {
  return std::min<Index>(dims / 2 / kGemmColumns * kGemmColumns, 256);
}

template <class A, class B>
double product_of(const A* a, const B* b, Index count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (Index i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

/// By Gram and Schmidt, so that the first rows keep their span.
void orthonormalise(std::vector<double>& rows, Index length) {
  for (Index at = 0; at < std::ssize(rows); at += length) {
    double* row = &rows[at];
    for (const double* earlier = rows.data(); earlier < row; earlier += length) {
      const double along = product_of(row, earlier, length);
      for (Index d = 0; d < length; ++d) row[d] -= along * earlier[d];
    }
    const double scale = 1 / std::max(std::sqrt(product_of(row, row, length)), 1e-150);
    for (Index d = 0; d < length; ++d) row[d] *= scale;
  }
}

std::vector<double> random_axes(Index count, Index length) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): runs should be alike
  std::vector<double> axes(count * length);
  std::ranges::generate(axes, [&] { return std::uniform_real_distribution(-1.0, 1.0)(random); });
  orthonormalise(axes, length);
  return axes;
}

}  // namespace

template <class T>
bool Rotation<T>::is_worth_fitting(Index dims, double pairs) {
  const Index axes = most_axes(dims);
  const double cycles =
      kFloatProduct *
          static_cast<double>(dims * (kFittedRows + kPowerSteps * axes) * (dims + axes)) +
      static_cast<double>(dims * (2 * axes * axes * kPowerSteps + 20 * kFittedRows));
  return axes > 0 && dims <= 4 * kKiB && pairs * screening_cycles(dims) > 20 * cycles;
}

template <class T>
Index Rotation<T>::fitting_bytes(Index dims) {
  return 4 * round_up(dims, kGemmColumns) * (3 * kFittedRows + dims) + 4 * kMiB;
}

template <class T>
Rotation<T>::Rotation(const Problem& problem, const Quantiser<T>& quantiser, Range rows)
    : problem_(problem), quantiser_(quantiser), dims_(problem.dims()) {
  std::vector<float> sample;
  std::vector<T> scratch;
  for (Index i = 0; i < std::min(kFittedRows, rows.size()); ++i) {
    const Index row = rows.begin + i * rows.size() / std::min(kFittedRows, rows.size());
    sample.resize((sample_sizes_.size() + 1) * dims_);
    const T* values = problem.gallery.read({row, row + 1}, scratch).data();
    if (const auto sizes = place_row(values, &sample[sample_sizes_.size() * dims_]))
      sample_sizes_.push_back(*sizes);
  }

  // The scatter of the directions, since a few long rows should not decide the axes.
  const Index count = std::ssize(sample_sizes_);
  const Index padded = round_up(dims_, kGemmColumns);
  std::vector<float> across(dims_ * count);
  std::vector<float> down(count * padded);
  for (Index i = 0; i < count; ++i) {
    const double scale =
        1 / std::sqrt(sample_sizes_[i].square * static_cast<double>(count) + 1e-60);
    for (Index d = 0; d < dims_; ++d)
      across[d * count + i] = down[i * padded + d] =
          static_cast<float>(sample[i * dims_ + d] * scale);
  }
  std::vector<float> scatter(dims_ * padded);
  kernels_.gemm(across.data(), dims_, count, down.data(), padded, scatter.data());
  // So that data of low rank still has as many axes.
  for (Index d = 0; d < dims_; ++d) scatter[d * padded + d] += 1e-3F / static_cast<float>(dims_);

  const Index wanted = std::max(most_axes(dims_), kGemmColumns);
  std::vector<double> axes = random_axes(wanted, dims_);
  std::vector<float> stretched(wanted * padded);
  for (int step = 0; step < kPowerSteps; ++step) {
    const std::vector<float> narrow(axes.begin(), axes.end());
    kernels_.gemm(narrow.data(), wanted, dims_, scatter.data(), padded, stretched.data());
    for (Index axis = 0; axis < wanted; ++axis)
      std::copy_n(&stretched[axis * padded], dims_, &axes[axis * dims_]);
    orthonormalise(axes, dims_);
  }
  set_axes(axes, wanted);
  sample_.resize(count * length_);
  kernels_.gemm(sample.data(), count, dims_, axes_.data(), length_, sample_.data());
}

template <class T>
void Rotation<T>::set_axes(const std::vector<double>& axes, Index count) {
  const std::vector<float> narrow(axes.begin(), axes.end());
  length_ = count;
  axes_.resize(dims_ * count);
  double square = 0;
  for (Index a = 0; a < count; ++a) {
    for (Index d = 0; d < dims_; ++d) axes_[d * count + a] = narrow[a * dims_ + d];
    for (Index b = 0; b <= a; ++b) {
      const double excess =
          product_of(&narrow[a * dims_], &narrow[b * dims_], dims_) - (a == b ? 1 : 0);
      square += 2 * excess * excess;
    }
  }
  // How far they are from orthonormal is measured, so the bound holds for any axes.
  const double skew = std::sqrt(square);
  error_ = skew + (1 + skew) * sum_slack(dims_) * std::sqrt(count);
}

template <class T>
void Rotation<T>::keep_axes(Index length) {
  // The leading axes have the most spread. Mixed, they share it, which suits one step for all.
  const std::vector<double> mixing = random_axes(length, length);
  std::vector<double> axes(length * dims_);
  for (Index a = 0; a < length; ++a) {
    for (Index d = 0; d < dims_; ++d)
      axes[a * dims_ + d] = product_of(&mixing[a * length], &axes_[d * length_], length);
  }
  set_axes(axes, length);
  constants_.assign(length, 0);
  constants_.resize(2 * length, 1);
  sample_ = std::vector<float>();
}

template <class T>
auto Rotation<T>::place_row(const T* row, float* y) const -> std::optional<Sizes> {
  const bool is_cosine = quantiser_.metric == Metric::Cosine;
  const T gain = RowCoder<T>(quantiser_, row, is_cosine ? squared_length(row, dims_) : 0).gain();
  const auto per_unit = static_cast<T>(1 / quantiser_.unit);
  for (Index d = 0; d < dims_; ++d)
    y[d] = static_cast<float>((row[d] * gain - quantiser_.centre[d]) * per_unit);
  const double square = product_of(y, y, dims_);
  if (gain == 0 || !(square <= kLongestRow * kLongestRow)) {
    std::fill_n(y, dims_, 0);
    return std::nullopt;
  }
  return Sizes{square, quantiser_.metric == Metric::Dot ? product_of(y, quantiser_.direction, dims_)
                                                        : -square * (1 - sum_slack(dims_)) / 2};
}

template <class T>
auto Rotation<T>::place_query(const Batch& batch, Index query, float* p) const -> Sizes {
  const auto shifted = shift_query<OneThread>(quantiser_, batch.query(query), batch.squares[query]);
  const double square = ordered_sum(dims_, [&](Index d) { return shifted(d) * shifted(d); });
  // A smaller square has lost digits. Such a query gets zero coordinates, so its whole length
  // counts as the remaining length.
  const double scale = square > 0x1p-900 ? 1 / std::sqrt(square) : 0;
  for (Index d = 0; d < dims_; ++d) p[d] = static_cast<float>(shifted(d) * scale);
  return {std::max(square, 0x1p-899), quantiser_.metric == Metric::Dot ? shifted.along : 1};
}

template <class T>
double Rotation<T>::rest_of(double square, const float* rotated, Index count) const {
  // The factor also pays for the error of the rotated product, which has no term of its own.
  const double rest =
      square * (1 + 6 * error_ * (1 + error_)) - product_of(rotated, rotated, count);
  return std::sqrt(std::max(rest, 0.0)) * (1 + sum_slack(dims_)) + 0x1p-50;
}

template <class T>
Index Rotation<T>::best_length(const Batch& batch, const CodedQueries& coded,
                               const Selection& selection, double queries) const {
  // The int8 codes' own margin, as a share of the two lengths.
  constexpr double kCodingMargin = 0.03;
  const Index lengths = length_ / kGemmColumns;
  std::vector<double> row_rests;
  row_rests.reserve(sample_sizes_.size() * lengths);
  for (Index i = 0; i < std::ssize(sample_sizes_) * lengths; ++i)
    row_rests.push_back(rest_of(sample_sizes_[i / lengths].square, &sample_[i / lengths * length_],
                                (i % lengths + 1) * kGemmColumns));
  std::vector<double> passed(lengths);
  std::vector<float> p(dims_);
  std::vector<float> rotated(length_);
  std::vector<double> rests(lengths);
  const Index tried = std::min(kTriedQueries, batch.count);
  for (Index t = 0; t < tried; ++t) {
    const Index query = t * batch.count / tried;
    const Sizes own = place_query(batch, query, p.data());
    kernels_.gemm(p.data(), 1, dims_, axes_.data(), length_, rotated.data());
    for (Index n = 0; n < lengths; ++n)
      rests[n] = rest_of(1, rotated.data(), (n + 1) * kGemmColumns);
    const QueryBound& bound = coded.bounds[query];
    const double key = bound.bound_threshold(selection.kth_score(query)) / bound.per_step;
    for (Index i = 0; i < std::ssize(sample_sizes_); ++i) {
      double product = kCodingMargin * std::sqrt(sample_sizes_[i].square);
      const double needed = (key - own.bias * sample_sizes_[i].bias) / std::sqrt(own.square);
      for (Index n = 0; n < lengths; ++n) {
        product += product_of(&rotated[n * kGemmColumns], &sample_[i * length_ + n * kGemmColumns],
                              kGemmColumns);
        passed[n] += product + rests[n] * row_rests[i * lengths + n] >= needed ? 1 : 0;
      }
    }
  }
  const auto pairs = static_cast<double>(tried * std::ssize(sample_sizes_));
  Index best = 0;
  double least = 0.8 * screening_cycles(dims_);
  for (Index n = 0; n < lengths; ++n) {
    const Index length = (n + 1) * kGemmColumns;
    const double cycles =
        screening_cycles(length) + passed[n] / pairs * static_cast<double>(200 + dims_) +
        static_cast<double>(dims_) * (kFloatProduct * static_cast<double>(length) + 3) / queries;
    if (cycles < least) std::tie(best, least) = std::pair(length, cycles);
  }
  return best;
}

template <class T>
Quantiser<float> Rotation<T>::rotated_quantiser() const {
  const float* zeros = constants_.data();
  return {Metric::Dot, length_, kernels_.grid(), 1, zeros, zeros, zeros + length_, 0, {}};
}

template <class T>
void Rotation<T>::code_rows(Range rows, const CodedRows& plain, const CodedRows& out) const {
  constexpr Index kAtOnce = kGemmRows * kRowsPerCoding;
  const Quantiser<float> quantiser = rotated_quantiser();
  std::vector<T> scratch;
  std::vector<float> y(kAtOnce * dims_);
  std::vector<float> rotated(kAtOnce * length_);
  std::vector<float> coordinates((kRowsPerCoding + 1) * length_);
  std::array<std::optional<Sizes>, kAtOnce> sizes;
  const std::array<double, kRowsPerCoding> unused{};
  const auto fix_terms = [&](Index slot, float bound) {
    for (int term = 0; term < kTermCount; ++term)
      out.terms_of(slot)[term * out.strip_rows] = term == kError ? bound : 0;
  };
  for_pieces(rows, kAtOnce, [&](Range some) {
    const T* values = problem_.gallery.read(some, scratch).data();
    for (Index i = 0; i < some.size(); ++i) sizes[i] = place_row(values + i * dims_, &y[i * dims_]);
    kernels_.gemm(y.data(), some.size(), dims_, axes_.data(), length_, rotated.data());
    for_pieces({0, some.size()}, kRowsPerCoding, [&](Range few) {
      kernels_.code(quantiser, &rotated[few.begin * length_], std::span(unused).first(few.size()),
                    out, some.begin - rows.begin + few.begin, coordinates.data());
    });
    for (Index i = 0; i < some.size(); ++i) {
      const Index slot = some.begin - rows.begin + i;
      const bool is_excluded = plain.terms_of(slot)[kError * plain.strip_rows] == -INFINITY;
      const auto& size = sizes[i];
      if (is_excluded || !size) {
        fix_terms(slot, is_excluded ? -INFINITY : INFINITY);
        continue;
      }
      float* terms = out.terms_of(slot);
      float& length = terms[kLength * out.strip_rows];
      length =
          std::max(length, static_cast<float>(std::sqrt(size->square) * (1 + sum_slack(dims_))));
      terms[kBias * out.strip_rows] = static_cast<float>(size->bias);
      terms[kWhole * out.strip_rows] =
          static_cast<float>(rest_of(size->square, &rotated[i * length_], length_));
    }
  });
  for (Index slot = rows.size(); slot < out.rows; ++slot) fix_terms(slot, -INFINITY);
}

template <class T>
void Rotation<T>::code_queries(const Batch& batch, Range which, const CodedQueries& plain,
                               CodedQueries& out) const {
  std::vector<float> p(which.size() * dims_);
  std::vector<float> rotated(which.size() * length_);
  std::vector<Sizes> sizes(which.size());
  for (Index i = 0; i < which.size(); ++i)
    sizes[i] = place_query(batch, which.begin + i, &p[i * dims_]);
  kernels_.gemm(p.data(), which.size(), dims_, axes_.data(), length_, rotated.data());
  std::vector<double> scaled(length_);
  for (Index i = 0; i < which.size(); ++i) {
    const Index query = which.begin + i;
    const double length = std::sqrt(sizes[i].square);
    const double bias = sizes[i].bias;
    for (Index a = 0; a < length_; ++a) scaled[a] = length * rotated[i * length_ + a];
    const QueryBound coded = code_query<OneThread>(
        rotated_quantiser(), scaled.data(), 0,
        [&](Index a, std::int8_t code) { out.codes[query * length_ + a] = code; },
        0x1p-30 * (length + std::fabs(bias)));
    QueryBound& bound = out.bounds[query] = plain.bounds[query];
    const double along = quantiser_.metric == Metric::Dot ? std::fabs(bias) : 0;
    bound.per_step = coded.per_step;
    bound.weights[kError] = coded.weights[kError];
    bound.weights[kLength] =
        static_cast<float>(coded.weights[kLength] + sum_slack(dims_) * along * coded.per_step);
    bound.weights[kBias] = static_cast<float>(bias * coded.per_step);
    bound.weights[kWhole] =
        static_cast<float>(length * rest_of(1, &rotated[i * length_], length_) * coded.per_step);
  }
  kernels_.adapt(out, which, length_);
}

template class Rotation<float>;
template class Rotation<double>;

}  // namespace shardrun::search

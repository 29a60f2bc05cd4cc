// A bound for large batches, where arithmetic is the limit. Rows and queries are turned to the
// data's principal axes, and only the leading ones are coded and multiplied. The rest of the
// product is at most that of the two remaining lengths. docs/search-bound.md has the proof.
#pragma once

#include "search/cpu/kernels.hpp"
#include "search/cpu/selection.hpp"

namespace shardrun::search {

template <class T>
class Rotation {
 public:
  /// The remaining length takes the place of `kWhole`.
  static constexpr int kTermCount = kWhole + 1;

  /// Whether searching so many pairs takes far longer than finding the axes would.
  static bool is_worth_fitting(Index dims, double pairs);
  /// The memory that fitting takes.
  static Index fitting_bytes(Index dims);

  /// Finds the leading axes of a sample of `rows`.
  Rotation(const Problem& problem, const Quantiser<T>& quantiser, Range rows);

  /// How many axes would be quickest for so many `queries` like those of this batch, with the rows'
  /// rotation counted; 0 if none would be a clear gain.
  [[nodiscard]] Index best_length(const Batch& batch, const CodedQueries& coded,
                                  const Selection& selection, double queries) const;
  /// Once, before any coding: keeps so many axes, which is a multiple of `kGemmColumns`.
  void keep_axes(Index length);
  [[nodiscard]] Index length() const { return length_; }

  /// `plain` has the int8 codes of the same rows, which say if a row may match.
  void code_rows(Range rows, const CodedRows& plain, const CodedRows& out) const;
  /// `out` has room for the batch, and `which` starts even.
  void code_queries(const Batch& batch, Range which, const CodedQueries& plain,
                    CodedQueries& out) const;

 private:
  /// Of a vector's coordinates, and of its own part of the key.
  struct Sizes {
    double square;
    double bias;
  };

  /// The coordinates y, or zeros for a row that has no bound.
  std::optional<Sizes> place_row(const T* row, float* y) const;
  /// The coordinates p, scaled to unit length.
  Sizes place_query(const Batch& batch, Index query, float* p) const;
  /// What is left of a vector beside its first `count` rotated coordinates, and a little more.
  [[nodiscard]] double rest_of(double square, const float* rotated, Index count) const;
  void set_axes(const std::vector<double>& axes, Index count);
  [[nodiscard]] Quantiser<float> rotated_quantiser() const;

  const Problem& problem_;
  const Quantiser<T>& quantiser_;
  const Kernels<float>& kernels_ = best_kernels<float>();
  Index dims_;
  /// [dimension][axis]
  std::vector<float> axes_;
  Index length_ = 0;
  /// A rotated vector is within this share of its length of an exact rotation's.
  double error_ = 0;
  /// Zeros and then ones, for `rotated_quantiser`.
  std::vector<float> constants_;
  /// [row][axis]
  std::vector<float> sample_;
  std::vector<Sizes> sample_sizes_;
};

extern template class Rotation<float>;
extern template class Rotation<double>;

}  // namespace shardrun::search

#include "cholesky/matrices.hpp"

#include <bit>
#include <numeric>
#include <optional>
#include <utility>

#include "gaussian/spectrum.hpp"
#include "math/tile.hpp"
#include "shardrun/check.hpp"

namespace shardrun::cholesky {
namespace {

/// Whether the triangles are equal and finite. It goes by squares, to read whole cache lines.
bool is_plainly_symmetric(const double* matrix, Index dims) {
  using Pair = Vector<double, 16>::Type;
  using Bits = Vector<Index, 16>::Type;
  constexpr Index kSide = 32;
  Bits differences{};
  // x − x is +0 unless x is NaN or infinite.
  const auto compare = [&](Pair a, Pair b) { differences |= std::bit_cast<Bits>(a - b); };
  const Index even = dims / 2 * 2;
  for_pieces({0, even}, kSide, [&](Range rows) {
    for (Index first = 0; first < rows.end; first += kSide) {
      for (Index i = rows.begin; i < rows.end; i += 2) {
        for (Index j = first; j < std::min(first + kSide, i + 2); j += 2) {
          const auto upper = load_vector<Pair>(matrix + j * dims + i);
          const auto lower = load_vector<Pair>(matrix + (j + 1) * dims + i);
          compare(load_vector<Pair>(matrix + i * dims + j), Pair{upper[0], lower[0]});
          compare(load_vector<Pair>(matrix + (i + 1) * dims + j), Pair{upper[1], lower[1]});
        }
      }
    }
  });
  for (Index j = 0; j < dims && even < dims; ++j)
    compare(Pair{matrix[even * dims + j]}, Pair{matrix[j * dims + even]});
  return (differences[0] | differences[1]) == 0;
}

constexpr Index kMostSmallDims = 8;

/// The same for many small matrices. The inner loop is over them, as it is the only long one.
bool are_plainly_symmetric(const double* matrices, Index dims, Index count) {
  Index differences = 0;
  for (Index i = 0; i < dims; ++i) {
    for (Index j = 0; j <= i; ++j) {
      for (Index at = 0; at < count * dims * dims; at += dims * dims)
        differences |=
            std::bit_cast<Index>(matrices[at + i * dims + j] - matrices[at + j * dims + i]);
    }
  }
  return differences == 0;
}

/// A computed inverse is asymmetric by about its precision times its condition number.
double rounding_of_inverse(const double* matrix, const std::vector<double>& roots,
                           double precision) {
  constexpr double kMostRounding = 1e-4;
  const Index dims = std::ssize(roots);
  std::vector<double> correlation(dims * dims);
  for (Index i = 0; i < dims * dims; ++i)
    correlation[i] = std::midpoint(matrix[i], matrix[i % dims * dims + i / dims]) /
                     (roots[i / dims] * roots[i % dims]);
  if (!std::ranges::all_of(correlation, [](double entry) { return std::abs(entry) < 2; })) return 0;
  const auto values = gaussian::eigenvalues(correlation.data(), dims);
  return values.front() > 0
             ? std::min(32 * precision * values.back() / values.front(), kMostRounding)
             : 0;
}

/// Averages the triangles of the finite matrix `index`, or refuses it.
void symmetrise(const Array& matrices, Index dims, Index index, double* matrix) {
  std::vector<double> roots(dims);
  for (Index i = 0; i < dims; ++i) roots[i] = std::sqrt(std::abs(matrix[i * dims + i]));
  std::optional<double> inverse_slack;
  const double slack = std::max(32 * precision_of(matrices.dtype()), 1e-10);
  for (Index i = 0; i < dims; ++i) {
    for (Index j = 0; j < i; ++j) {
      double& lower = matrix[i * dims + j];
      double& upper = matrix[j * dims + i];
      // Widening a float32 matrix leaves its rounding in it.
      const bool was_narrow =
          lower == static_cast<float>(lower) && upper == static_cast<float>(upper);
      const auto exceeds = [&](double share) {
        return std::abs(lower - upper) > share * roots[i] * roots[j];
      };
      const bool is_doubtful = exceeds(std::max(slack, was_narrow ? 0x1p-18 : 0));
      if (is_doubtful && !inverse_slack)
        inverse_slack = rounding_of_inverse(matrix, roots, precision_of(matrices.dtype()));
      if (is_doubtful && exceeds(*inverse_slack)) {
        refuse(
            "{} is not symmetric: [{}, {}] is {} and [{}, {}] is {}; give both triangles in full",
            name_of_matrix(matrices, index), i, j, lower, j, i, upper);
      }
      lower = upper = std::midpoint(lower, upper);
    }
  }
}

}  // namespace

double precision_of(DType dtype) {
  if (dtype.kind != 'f' || dtype.bytes >= 8) return 0x1p-52;
  return dtype.bytes == 4 ? 0x1p-23 : 0x1p-10;
}

std::string name_of_matrix(const Array& matrices, Index index, std::size_t own_axes) {
  const Shape& shape = matrices.shape();
  Shape place(shape.begin(), shape.end() - static_cast<Index>(std::min(own_axes, shape.size())));
  Index rest = index;
  for (auto axis = place.rbegin(); axis != place.rend(); ++axis)
    *axis = std::exchange(rest, rest / *axis) % *axis;
  return fmt::format("{}, {} {} (counting from 0)", matrices.name(),
                     own_axes == 2 ? "matrix" : "row",
                     place.size() > 1 ? format_shape(place) : std::to_string(index));
}

const double* read_symmetric(const Array& matrices, Index dims, Range run,
                             std::vector<double>& scratch) {
  const Index square = dims * dims;
  auto values = matrices.elements({run.begin * square, run.end * square}, scratch);
  if (dims <= kMostSmallDims && are_plainly_symmetric(values.data(), dims, run.size()))
    return values.data();
  for (Index i = 0; i < run.size(); ++i) {
    if (is_plainly_symmetric(&values[i * square], dims)) continue;
    matrices.require_finite((run.begin + i) * square, values.subspan(i * square, square));
    if (values.data() != scratch.data()) {
      scratch.assign_range(values);
      values = scratch;
    }
    symmetrise(matrices, dims, run.begin + i, &scratch[i * square]);
  }
  return values.data();
}

void expect_product(std::span<const double> row, std::span<const double> column, double wanted,
                    double precision, Index index) {
  const auto dot = [](auto a, auto b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const double size = std::sqrt(dot(row, row)) * std::sqrt(dot(column, column));
  expect_close("an entry of L·Lᵀ", index, dot(row, column), wanted,
               8 * static_cast<double>(row.size()) * precision * size);
}

}  // namespace shardrun::cholesky

// Reading and checking symmetric matrices.
#pragma once

#include <vector>

#include "shardrun/array.hpp"

namespace shardrun::cholesky {

/// The gap between 1 and the next value of a stored type. Integers count as float64.
double precision_of(DType dtype);

/// A run of the matrices of [..., D, D], finite and exactly symmetric: triangles that differ by
/// rounding are averaged, and anything else is refused.
const double* read_symmetric(const Array& matrices, Index dims, Range run,
                             std::vector<double>& scratch);

/// "f.npy, matrix 3", or "matrix [1, 2]" under two leading axes.
std::string name_of_matrix(const Array& matrices, Index index, std::size_t own_axes = 2);

/// Fails the run unless the product of two rows of a factor is `wanted`, to their `precision`.
void expect_product(std::span<const double> row, std::span<const double> column, double wanted,
                    double precision, Index index);

}  // namespace shardrun::cholesky

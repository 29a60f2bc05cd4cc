#include "gaussian/spectrum.hpp"

// Its own threads would change the bits.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Eigenvalues>
#include <Eigen/QR>

namespace shardrun::gaussian {
namespace {

auto decompose(const double* matrix, Index dims, int options) {
  const Eigen::MatrixXd copy = Eigen::Map<const Eigen::MatrixXd>(matrix, dims, dims);
  return Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd>(copy, options);
}

}  // namespace

std::vector<double> eigenvalues(const double* matrix, Index dims) {
  const auto solver = decompose(matrix, dims, Eigen::EigenvaluesOnly);
  return {solver.eigenvalues().begin(), solver.eigenvalues().end()};
}

Support support_of(const double* matrix, Index dims, double cut) {
  const auto solver = decompose(matrix, dims, Eigen::ComputeEigenvectors);
  const Eigen::VectorXd& values = solver.eigenvalues();
  const double largest = values[dims - 1];
  Support support{std::vector<double>(dims * dims)};
  // With the axes reversed, the upper triangle of a QR factorisation is the lower one wanted.
  Eigen::MatrixXd rows = Eigen::MatrixXd::Zero(dims, dims);
  for (Index i = 0; i < dims; ++i) {
    if (values[i] <= cut * largest) {
      const auto vector = solver.eigenvectors().col(i);
      support.null_space.insert(support.null_space.end(), vector.begin(), vector.end());
      support.null_variance += std::abs(values[i]);
      continue;
    }
    support.condition = std::max(support.condition, largest / values[i]);
    rows.row(support.rank++) =
        solver.eigenvectors().col(i).reverse() * std::sqrt(largest / values[i]);
    support.log_determinant += std::log(values[i]);
  }
  const Eigen::HouseholderQR<Eigen::MatrixXd> qr(rows);
  for (Index i = 0; i < support.rank; ++i) {
    for (Index j = i; j < dims; ++j)
      support.whitening[(dims - i) * dims - 1 - j] = qr.matrixQR()(i, j) / std::sqrt(largest);
  }
  return support;
}

}  // namespace shardrun::gaussian

// An independent float64 scan, written from docs/search.md, and data that is hard on a screen.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "shardrun/array.hpp"

namespace shardrun::test {

inline const std::array<std::string, 3> kMetrics{"dot", "cosine", "l2"};

struct Matrix {
  Index rows = 0;
  Index dims = 0;
  std::vector<double> values;

  [[nodiscard]] std::span<double> row(Index i) { return std::span(values).subspan(i * dims, dims); }
  [[nodiscard]] std::span<const double> row(Index i) const {
    return std::span(values).subspan(i * dims, dims);
  }

  template <class T>
  [[nodiscard]] Array as(const std::string& name) const {
    return Array::of(name, {rows, dims}, std::vector<T>(values.begin(), values.end()));
  }
};

inline double reference_sum(std::size_t count, const auto& term) {
  std::array<double, 16> s{};
  for (std::size_t d = 0; d < count; ++d) s[d % 16] += term(d);
  const auto pair = [&](int i) { return s[i] + s[i + 8]; };
  const auto four = [&](int i) { return pair(i) + pair(i + 4); };
  return (four(0) + four(2)) + (four(1) + four(3));
}

inline double reference_score(const std::string& metric, std::span<const double> q,
                              std::span<const double> x) {
  const auto dot = [](auto a, auto b) {
    return reference_sum(a.size(), [&](std::size_t d) { return a[d] * b[d]; });
  };
  if (metric == "dot") return dot(q, x);
  if (metric == "l2") {
    return std::sqrt(
        reference_sum(q.size(), [&](std::size_t d) { return (q[d] - x[d]) * (q[d] - x[d]); }));
  }
  if (dot(q, q) == 0 || dot(x, x) == 0) return 0;
  return std::clamp(dot(q, x) / std::sqrt(dot(q, q) * dot(x, x)), -1.0, 1.0);
}

/// Score and row.
using Ranking = std::vector<std::pair<double, Index>>;

inline Ranking reference_ranking(const std::string& metric, std::span<const double> query,
                                 const Matrix& gallery) {
  Ranking ranking;
  for (Index row = 0; row < gallery.rows; ++row) {
    ranking.emplace_back(reference_score(metric, query, gallery.row(row)), row);
  }
  const bool rises = metric == "l2";
  std::sort(ranking.begin(), ranking.end(), [&](const auto& a, const auto& b) {
    if (a.first == b.first) return a.second < b.second;
    return rises ? a.first < b.first : a.first > b.first;
  });
  return ranking;
}

/// Changes a row of standard normal values.
struct Style {
  std::string name;
  std::function<void(std::span<double>, std::mt19937_64&)> apply;
};

inline double uniform(std::mt19937_64& random, double low, double high) {
  return std::uniform_real_distribution(low, high)(random);
}

inline const std::vector<Style>& styles() {
  using Row = std::span<double>;
  using Random = std::mt19937_64;
  const auto each = [](auto change) {
    return [change](Row row, Random& /*random*/) {
      for (double& x : row) x = change(x);
    };
  };
  const auto scaled = [](double low, double high) {
    return [=](Row row, Random& random) {
      const double scale = std::pow(10, uniform(random, low, high));
      for (double& x : row) x *= scale;
    };
  };
  static const std::vector<Style> all{
      {"normal", each([](double x) { return x; })},
      {"large offset", each([](double x) { return x + 1e4; })},
      {"dominant axis", [](Row row, Random& /*random*/) { row[row.size() / 2] *= 1e4; }},
      {"norms from 1e-20 to 1e20", scaled(-20, 20)},
      {"tiny", scaled(-42, -36)},
      {"huge", scaled(36, 37)},
      {"few values, many ties", each([](double x) { return std::round(x / 2); })},
      {"signs", each([](double x) { return x < 0 ? -1 : 1; })},
      {"heavy tails", each([](double x) { return x * x * x * x * x; })},
      {"some zero vectors",
       [](Row row, Random& random) {
         if (random() % 3 == 0) std::fill(row.begin(), row.end(), 0);
       }},
      {"nearly parallel",
       [](Row row, Random& random) {
         const double length = uniform(random, -2, 2);
         for (double& x : row) x = length * (1 + 1e-6 * x);
       }},
  };
  return all;
}

inline const Style& style(const std::string& name) {
  return *std::find_if(styles().begin(), styles().end(),
                       [&](const Style& s) { return s.name == name; });
}

/// Values that T holds exactly.
template <class T = float>
Matrix random_matrix(Index rows, Index dims, std::uint64_t seed,
                     const Style& kind = styles().front()) {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  Matrix matrix{rows, dims, std::vector<double>(rows * dims)};
  for (double& x : matrix.values) x = normal(random);
  for (Index i = 0; i < rows; ++i) kind.apply(matrix.row(i), random);
  for (double& x : matrix.values) x = static_cast<T>(x);
  return matrix;
}

}  // namespace shardrun::test

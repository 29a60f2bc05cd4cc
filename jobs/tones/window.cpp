#include "tones/window.hpp"

#include <algorithm>
#include <array>
#include <numbers>
#include <utility>

namespace shardrun::tones {
namespace {

using Real = long double;
constexpr Real kPi = std::numbers::pi_v<Real>;
constexpr int kTerms = Window::kMostTerms;
using Series = std::array<Real, kTerms>;

constexpr double kLeastOversampling = 1.25;
constexpr double kMostOversampling = 8;

Real sharpness(const WindowShape& shape) {
  return kPi * shape.width * (1 - 0.5L / shape.oversampling);
}

/// I₀(√square)
Real bessel(Real square) {
  Real sum = 1;
  Real term = 1;
  for (int k = 1; term > sum * 1e-20L; ++k) {
    term *= square / (4 * k * k);
    sum += term;
  }
  return sum;
}

/// The Fourier transform of I₀(β·√(1 − (2x / width)²)).
Real spectrum(const WindowShape& shape, Real frequency) {
  const Real beta = sharpness(shape);
  const Real angle = kPi * shape.width * frequency;
  const Real root = std::sqrt(beta * beta - angle * angle);
  return shape.width * std::sinh(root) / root;
}

/// The Chebyshev series that matches `function` at the Chebyshev nodes of [−1, 1].
template <class Function>
Series chebyshev_series(const Function& function) {
  Series series{};
  for (int node = 0; node < kTerms; ++node) {
    const Real x = std::cos(kPi * (node + 0.5L) / kTerms);
    Real current = function(x) * 2 / kTerms;
    Real previous = current * x;
    for (Real& coefficient : series) {
      coefficient += current;
      previous = std::exchange(current, 2 * x * current - previous);
    }
  }
  series[0] /= 2;
  return series;
}

/// The even number of terms after which the series adds less than `error`.
int terms_needed(const Series& series, Real error) {
  int terms = kTerms;
  for (Real tail = 0; terms > 2; terms -= 2) {
    tail += std::abs(series[terms - 1]) + std::abs(series[terms - 2]);
    if (tail > error) break;
  }
  return terms;
}

Series as_powers(const Series& series, int terms) {
  Series powers{};
  Series current{1};
  Series previous{0, 1};
  for (int term = 0; term < terms; ++term) {
    Series next{};
    for (int power = 0; power < kTerms; ++power) {
      powers[power] += series[term] * current[power];
      next[power] = (power > 0 ? 2 * current[power - 1] : 0) - previous[power];
    }
    previous = std::exchange(current, next);
  }
  return powers;
}

}  // namespace

/// The bound of Potts and Steidl for this window.
double WindowShape::truncation() const {
  const double half = width / 2.0;
  const double root = std::sqrt(1 - 1 / oversampling);
  return 4 * std::numbers::pi * (std::sqrt(half) + half) * std::sqrt(root) *
         std::exp(-std::numbers::pi * width * root);
}

double WindowShape::least_oversampling(int width, double error) {
  double low = kLeastOversampling;
  double high = kMostOversampling;
  if (WindowShape{width, high}.truncation() > error) return 0;
  while (high - low > 0.01) {
    const double middle = (low + high) / 2;
    (WindowShape{width, middle}.truncation() > error ? low : high) = middle;
  }
  return high;
}

double WindowShape::gain() const {
  return static_cast<double>(spectrum(*this, 0) / spectrum(*this, 0.5L / oversampling));
}

Window WindowShape::fit() const {
  Window window{width, 0, 0, 0.5 / oversampling, {}, {}};
  const Real beta = sharpness(*this);
  const Real area = spectrum(*this, 0);
  // The polynomials may add an eighth to the truncation.
  const Real error = std::max(truncation() / 16, 1e-16);

  std::array<Series, kWidestWindow / 2> taps{};
  for (int tap = 0; tap < width / 2; ++tap) {
    taps[tap] = chebyshev_series([&](Real offset) {
      const Real z = (2 * tap - width + offset + 1) / width;
      return bessel(beta * beta * (1 - z * z)) / area;
    });
    window.tap_terms = std::max(window.tap_terms, terms_needed(taps[tap], error / gain() / width));
  }
  for (int tap = 0; tap < width / 2; ++tap) {
    const Series powers = as_powers(taps[tap], window.tap_terms);
    for (int term = 0; term < kTerms; ++term) {
      window.taps[term][tap] = static_cast<double>(powers[term]);
      window.taps[term][width - 1 - tap] =
          static_cast<double>(term % 2 == 0 ? powers[term] : -powers[term]);
    }
  }

  const Series correction = chebyshev_series(
      [&](Real x) { return area / spectrum(*this, window.edge * std::sqrt((x + 1) / 2)); });
  window.correction_terms = terms_needed(correction, error);
  const Series powers = as_powers(correction, window.correction_terms);
  std::copy(powers.begin(), powers.end(), window.corrections);
  return window;
}

}  // namespace shardrun::tones

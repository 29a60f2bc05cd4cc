#include <gmock/gmock.h>

#include "support/matrices.hpp"

namespace shardrun::test::cholesky_test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Values = std::vector<double>;

Outcome factorise(const Arguments& arguments, const Settings& settings = {}) {
  return run(find_job("cholesky").job, arguments, settings);
}

Values batch_of(Index count, Index dims, double unit = 1) {
  Values all;
  for (Index i = 0; i < count; ++i) append(all, gram(dims, 5, 0.01, i));
  for (double& entry : all) entry *= unit;
  return all;
}

/// ‖left·right − wanted‖, for a square `left`. `right(k, j)` has `columns` columns.
long double residual(const double* left, const auto& right, const double* wanted, Index dims,
                     Index columns) {
  long double squares = 0;
  for (Index i = 0; i < dims; ++i) {
    for (Index j = 0; j < columns; ++j) {
      long double rest = wanted[i * columns + j];
      for (Index k = 0; k < dims; ++k)
        rest -= static_cast<long double>(left[i * dims + k]) * right(k, j);
      squares += rest * rest;
    }
  }
  return std::sqrt(squares);
}

long double norm(const double* values, Index count) {
  long double squares = 0;
  for (Index i = 0; i < count; ++i) squares += static_cast<long double>(values[i]) * values[i];
  return std::sqrt(squares);
}

template <class T>
void check(Index count, Index dims, Index columns, double unit = 1) {
  const Array matrices = stored<T>({count, dims, dims}, batch_of(count, dims, unit));
  const Array rhs =
      stored<T>({count, dims, columns}, random_values(count * dims * columns, -1, 1, 7));
  const Outcome outcome = factorise({{"matrices", matrices}, {"rhs", rhs}});
  if (!is_root()) return;
  EXPECT_EQ(outcome.outputs.read("factor").dtype(), kDType<T>);
  EXPECT_EQ(outcome.outputs.read("solution").shape(), rhs.shape());
  const auto all = matrices.to_vector<double>();
  const auto sides = rhs.to_vector<double>();
  const auto factors = outcome.get<double>("factor");
  const auto solutions = outcome.get<double>("solution");
  const auto logdets = outcome.get<double>("logdet");
  for (Index b = 0; b < count; ++b) {
    const double* a = &all[b * dims * dims];
    const double* l = &factors[b * dims * dims];
    const double* x = solutions.data() + b * dims * columns;
    const long double bound = 8 * dims * std::numeric_limits<T>::epsilon() * norm(a, dims * dims);
    EXPECT_LE(residual(l, [&](Index k, Index j) { return l[j * dims + k]; }, a, dims, dims), bound);
    EXPECT_LE(residual(
                  a, [&](Index k, Index j) { return x[k * columns + j]; },
                  sides.data() + b * dims * columns, dims, columns),
              bound * norm(x, dims * columns));
    for (Index i = 0; i < dims * dims; ++i) ASSERT_TRUE(i % dims <= i / dims || l[i] == 0);
    EXPECT_NEAR(logdets[b], log_determinant(lower_factor(a, dims), dims), 1e-11 * dims);
  }
}

TEST(Cholesky, MeetsItsBoundAtManySizes) {
  for_each_simd_target([] {
    for (const Index dims : {1, 2, 7, 8, 9, 18, 19, 33}) check<double>(7, dims, dims % 11);
    check<double>(1030, 3, 1);
    check<float>(5, 20, 9);
    check<double>(0, 4, 2);
  });
  check<double>(2, 70, 3);
  check<double>(1, 203, 17);
  check<double>(513, 2, 3100);  // Too wide for a GPU's shared memory.
  for (const double unit : {1e-280, 1e280}) check<double>(2, 12, 1, unit);
}

TEST(Cholesky, OneLargeMatrixHasTheSameBitsOnAnyThreads) {
  const Arguments given{{"matrices", stored({500, 500}, batch_of(1, 500))},
                        {"rhs", stored({500}, Values(500, 1))}};
  const Outcome one = factorise(given, {.threads = 1});
  const Outcome three = factorise(given, {.threads = 3});
  EXPECT_THAT(refusal_of([&] { factorise(given, {.memory = kMiB}); }), HasSubstr("500 × 500"));
  if (!is_root()) return;
  EXPECT_EQ(one.outputs.read("logdet").shape(), Shape{});
  EXPECT_EQ(one.outputs.read("solution").shape(), Shape{500});
  for (const char* name : {"factor", "solution"})
    EXPECT_EQ(one.get<double>(name), three.get<double>(name));
}

TEST(Cholesky, ASmallMatrixHasTheSameBitsAnywhereInABatch) {
  constexpr Index kCount = 37;
  const Values one = batch_of(1, 5);
  Values all;
  for (Index i = 0; i < kCount; ++i) append(all, one);
  for_each_simd_target([&] {
    const Outcome outcome = factorise({{"matrices", stored({kCount, 5, 5}, all)},
                                       {"rhs", stored({kCount, 5}, Values(kCount * 5, 1))}});
    if (!is_root()) return;
    for (const char* name : {"factor", "solution", "logdet"}) {
      const Values found = outcome.get<double>(name);
      EXPECT_TRUE(
          std::equal(found.begin() + std::ssize(found) / kCount, found.end(), found.begin()))
          << name;
    }
  });
}

TEST(Cholesky, SmallMatricesNeedOnlyTheMemoryOfOne) {
  if (world().backend == Backend::Cuda) GTEST_SKIP() << "the cap is the GPU's";
  const Arguments given{{"matrices", stored({50, 10, 10}, batch_of(50, 10))}};
  const Outcome plain = factorise(given);
  const Outcome capped = factorise(given, {.memory = 2400});
  if (is_root()) {
    EXPECT_EQ(capped.get<double>("factor"), plain.get<double>("factor"));
  }
}

TEST(Cholesky, PassesItsRecheckWhenASolutionUnderflows) {
  const Outcome outcome = factorise({{"matrices", Array::of("a", {1, 1}, std::vector{1e30F})},
                                     {"rhs", Array::of("b", {1}, std::vector{1e-30F})}},
                                    {.checks = 1});
  if (is_root()) {
    EXPECT_THAT(outcome.get<float>("solution"), testing::ElementsAre(0));
  }
}

TEST(Cholesky, TakesAnyLeadingAxes) {
  const Values all = batch_of(6, 3);
  const Outcome flat = factorise({{"matrices", stored({6, 3, 3}, all)}});
  const Outcome nested = factorise({{"matrices", stored({2, 3, 3, 3}, all)}});
  if (!is_root()) return;
  EXPECT_EQ(nested.outputs.read("logdet").shape(), (Shape{2, 3}));
  EXPECT_EQ(nested.get<double>("factor"), flat.get<double>("factor"));
}

TEST(Cholesky, AllowsTheAsymmetryOfAComputedInverse) {
  const auto skewed = [](double correlation) {
    return Arguments{{"matrices", stored({2, 2}, {1, correlation + 1e-9, correlation - 1e-9, 1})}};
  };
  const Outcome outcome = factorise(skewed(1 - 1e-8));
  if (is_root()) {
    EXPECT_NEAR(outcome.get<double>("logdet").at(0), std::log(2e-8), 1e-6);
  }
  EXPECT_THAT(refusal_of([&] { factorise(skewed(0.3)); }), HasSubstr("not symmetric"));
}

TEST(Cholesky, RefusesABadMatrixByItsIndex) {
  const auto refusal = [](const Values& last) {
    Values all = batch_of(600, 2);
    append(all, last);
    return refusal_of([&] { factorise({{"matrices", stored({601, 2, 2}, all)}}); });
  };
  EXPECT_THAT(refusal({1, 2, 2, 1}),
              AllOf(HasSubstr("matrix 600"), HasSubstr("positive definite")));
  EXPECT_THAT(refusal({0.1, 0.3, 0.3, 0.9}), HasSubstr("positive definite"));
  EXPECT_THAT(refusal({0, 0, 0, 0}), HasSubstr("positive definite"));
  EXPECT_THAT(refusal({2, 0, 1, 2}), AllOf(HasSubstr("matrix 600"), HasSubstr("not symmetric")));
  EXPECT_THAT(refusal({INFINITY, 0, 0, 1}), AllOf(HasSubstr("[600, 0, 0]"), HasSubstr("infinite")));
  EXPECT_THAT(refusal_of([] { factorise({{"matrices", stored({2, 3}, Values(6))}}); }),
              HasSubstr("[D, D]"));
  EXPECT_THAT(
      refusal_of([] {
        factorise({{"matrices", stored({2, 2}, {1, 0, 0, 1})}, {"rhs", stored({3}, Values(3))}});
      }),
      HasSubstr("--rhs needs [2]"));
}

}  // namespace
}  // namespace shardrun::test::cholesky_test

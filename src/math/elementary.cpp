#include "math/elementary.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "math/elementary.cpp"
#include <hwy/foreach_target.h>
// It must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardrun::elementary::HWY_NAMESPACE {

namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Doubles = hn::ScalableTag<double>;

template <bool kIsExp>
HWY_INLINE void apply_to_vector(const double* from, double* at) {
  const Doubles tag;
  const auto x = hn::LoadU(tag, from);
  if constexpr (kIsExp) {
    hn::StoreU(hn::Exp(tag, hn::Min(hn::Max(x, hn::Set(tag, -800)), hn::Set(tag, 800))), tag, at);
  } else {
    hn::StoreU(hn::Log(tag, x), tag, at);
  }
}

template <bool kIsExp>
HWY_INLINE void apply(std::span<const double> values, double* out) {
  const std::size_t lanes = hn::Lanes(Doubles());
  for (; values.size() >= lanes; values = values.subspan(lanes), out += lanes)
    apply_to_vector<kIsExp>(values.data(), out);
  if (values.empty()) return;
  std::array<double, hn::MaxLanes(Doubles())> rest{};
  std::copy(values.begin(), values.end(), rest.begin());
  apply_to_vector<kIsExp>(rest.data(), rest.data());
  std::copy_n(rest.begin(), values.size(), out);
}

void exp_all(std::span<const double> values, double* out) {
  apply<true>(values, out);
}

void log_all(std::span<const double> values, double* out) {
  apply<false>(values, out);
}

}  // namespace
}  // namespace shardrun::elementary::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardrun {
namespace elementary {

HWY_EXPORT(exp_all);
HWY_EXPORT(log_all);

}  // namespace elementary

void exp_each(std::span<const double> values, double* out) {
  using namespace elementary;
  HWY_DYNAMIC_DISPATCH(exp_all)(values, out);
}

void log_each(std::span<const double> values, double* out) {
  using namespace elementary;
  HWY_DYNAMIC_DISPATCH(log_all)(values, out);
}

}  // namespace shardrun
#endif

#include "io/half.hpp"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "io/half.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardrun::HWY_NAMESPACE {
namespace {

void widen(const std::byte* halves, std::span<float> out) {
  std::size_t at = 0;
  // Where Highway has to emulate the instruction, it loses infinity and NaN.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<float> floats;
  const hn::Rebind<hwy::float16_t, decltype(floats)> narrow;
  for (; at + hn::Lanes(floats) <= out.size(); at += hn::Lanes(floats)) {
    const auto* from = reinterpret_cast<const hwy::float16_t*>(halves + at * sizeof(Half));
    hn::StoreU(hn::PromoteTo(floats, hn::LoadU(narrow, from)), floats, &out[at]);
  }
#endif
  for (; at < out.size(); ++at) {
    Half half{};
    std::memcpy(&half, halves + at * sizeof(Half), sizeof(Half));
    out[at] = static_cast<float>(half);
  }
}

}  // namespace
}  // namespace shardrun::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardrun {

HWY_EXPORT(widen);

void widen_halves(const std::byte* halves, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(widen)(halves, out);
}

}  // namespace shardrun
#endif

#include "math/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "math/simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

namespace shardrun::HWY_NAMESPACE {
namespace {

int vector_bytes() {
  return HWY_MAX_BYTES;
}

}  // namespace
}  // namespace shardrun::HWY_NAMESPACE

#if HWY_ONCE
namespace shardrun {

HWY_EXPORT(vector_bytes);

int simd_bytes() {
  return HWY_DYNAMIC_DISPATCH(vector_bytes)();
}

}  // namespace shardrun
#endif

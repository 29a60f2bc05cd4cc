// Plain loops, compiled for each SIMD width and chosen at run time.
#pragma once

#include <type_traits>

namespace shardrun {

/// The bytes in a vector of the best target that Highway finds on this processor.
int simd_bytes();

template <int kCount>
using SimdBytes = std::integral_constant<int, kCount>;

/// The compiler's own vector type, for loops that it would not vectorise well.
template <class T, int kCount>
struct Vector {
  using Type [[gnu::vector_size(kCount)]] = T;
};

#ifdef __x86_64__
namespace detail {

template <class Body>
__attribute__((target("avx2,fma,bmi,bmi2,popcnt"), flatten)) auto with_avx2(const Body& given) {
  const Body body = given;  // No store can reach a local copy, so its captures stay in registers.
  return body(SimdBytes<32>());
}

template <class Body>
__attribute__((target("avx2,fma,bmi,bmi2,popcnt,avx512f,avx512vl,avx512dq,avx512bw"), flatten)) auto
with_avx512(const Body& given) {
  const Body body = given;
  return body(SimdBytes<64>());
}

}  // namespace detail
#endif

/// Calls `body(width)`, with all that it calls inlined and compiled for vectors of `width` bytes.
template <class Body>
auto with_simd(const Body& body) {
#ifdef __x86_64__
  const int bytes = simd_bytes();
#ifdef SHARDRUN_AVX512
  if (bytes == 64) return detail::with_avx512(body);
#endif
  if (bytes >= 32) return detail::with_avx2(body);
#endif
  return body(SimdBytes<16>());
}

}  // namespace shardrun

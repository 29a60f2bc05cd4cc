// Complex arrays. They pass through files and calls as bytes, and are read as pairs of reals.
#pragma once

#include "shardrun/array.hpp"

namespace shardrun {

inline constexpr DType kComplex128{'c', 16};

inline bool is_complex(DType dtype) {
  return dtype.kind == 'c';
}

[[noreturn]] void refuse_complex(const std::string& name);

/// A complex array as a real one, with a last axis for the real and the imaginary part.
Array as_pairs(const Array& numbers);
/// The reverse.
Array from_pairs(const Array& pairs);

}  // namespace shardrun

// The memory that this program holds through `new` and anonymous mappings, as `Buffer` makes them.
#pragma once

#include <functional>

#include "shardrun/portable.hpp"

namespace shardrun::test {

/// The most bytes that `work` held at once, beyond those held before it.
Index peak_allocation_of(const std::function<void()>& work);

}  // namespace shardrun::test

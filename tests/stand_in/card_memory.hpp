// The stand-ins keep "card" memory on the host, and end the process when a call breaks a rule that
// the real library documents.
#pragma once

#include <cstddef>

namespace stand_in {

void require(bool holds, const char* rule);

/// Whether the bytes lie within one live allocation.
bool is_on_card(const void* data, std::size_t bytes);

}  // namespace stand_in

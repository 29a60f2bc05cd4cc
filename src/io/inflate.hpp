#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace shardrun {

enum class Wrapper : std::uint8_t { None, Zlib };

/// Whether a Deflate stream is sound, and fills `unpacked` exactly.
[[nodiscard]] bool inflate(Wrapper wrapper, std::span<const std::byte> packed,
                           std::span<std::byte> unpacked);

std::uint32_t crc32_of(std::span<const std::byte> bytes);

}  // namespace shardrun

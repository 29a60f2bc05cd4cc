#include "io/inflate.hpp"

#include <libdeflate.h>

#include <memory>
#include <new>

namespace shardrun {

bool inflate(Wrapper wrapper, std::span<const std::byte> packed, std::span<std::byte> unpacked) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> state(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!state) throw std::bad_alloc();
  const auto unpack =
      wrapper == Wrapper::Zlib ? libdeflate_zlib_decompress : libdeflate_deflate_decompress;
  return unpack(state.get(), packed.data(), packed.size(), unpacked.data(), unpacked.size(),
                nullptr) == LIBDEFLATE_SUCCESS;
}

std::uint32_t crc32_of(std::span<const std::byte> bytes) {
  return libdeflate_crc32(0, bytes.data(), bytes.size());
}

}  // namespace shardrun

#pragma once

#include "shardrun/array.hpp"

namespace shardrun::tones {

struct MaskTones {
  Array freqs;
  Array amps;
  Array phases;
};

/// Tones whose spectrum follows rows of offset (Hz) and phase noise (dBc/Hz). They are worked out
/// as they are read, so they take no memory.
MaskTones tones_from_mask(const Array& mask, Index count, Index seed);

}  // namespace shardrun::tones

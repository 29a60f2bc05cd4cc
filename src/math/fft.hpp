#pragma once

#include <complex>

#include "shardrun/portable.hpp"

struct fftw_plan_s;

namespace shardrun {

/// out[k] = Σ in[j]·exp(2πi·jk / length), on the host. Threads may share one.
class Fft {
 public:
  explicit Fft(Index length);
  ~Fft();
  Fft(const Fft&) = delete;
  Fft& operator=(const Fft&) = delete;

  /// The arrays are distinct and aligned to 64 bytes. It may spoil `in`.
  void run(std::complex<double>* in, std::complex<double>* out) const;

 private:
  fftw_plan_s* plan_;
};

}  // namespace shardrun

#include "math/fft.hpp"

#include <fftw3.h>

#include <mutex>

#include "shardrun/buffer.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

/// Of FFTW's calls, only execution is safe on several threads.
std::mutex planner_mutex;

}  // namespace

Fft::Fft(Index length) {
  // Estimating touches neither array; they only show FFTW the alignment.
  const Buffer<fftw_complex> in(length, Contents::Any);
  const Buffer<fftw_complex> out(length, Contents::Any);
  const std::scoped_lock lock(planner_mutex);
  plan_ = fftw_plan_dft_1d(static_cast<int>(length), in.data(), out.data(), FFTW_BACKWARD,
                           FFTW_ESTIMATE | FFTW_DESTROY_INPUT);
  if (plan_ == nullptr) fail("FFTW could not plan a transform of length {}", length);
}

Fft::~Fft() {
  const std::scoped_lock lock(planner_mutex);
  fftw_destroy_plan(plan_);
}

void Fft::run(std::complex<double>* in, std::complex<double>* out) const {
  fftw_execute_dft(plan_, reinterpret_cast<fftw_complex*>(in),
                   reinterpret_cast<fftw_complex*>(out));
}

}  // namespace shardrun

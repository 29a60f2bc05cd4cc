#include "beat/inputs.hpp"

#include <algorithm>

#include "io/complex.hpp"
#include "shardrun/error.hpp"

namespace shardrun::beat {
namespace {

Arguments for_tones(Arguments arguments) {
  const auto& given = arguments.get<Array>("times");
  const Array times = given.squeezed(2);
  if (times.shape().size() > 2) {
    refuse("{} is {}; --times needs a row for each chirp, as [R,C], or [C] for one chirp",
           given.name(), format_shape(given.shape()));
  }
  if (times.shape().size() < 2) {
    arguments.set("times", times.reshaped({1, times.size()}));
  } else {
    arguments.set("times", times);
  }
  const auto is_given = [&](const char* name) { return arguments.has(name); };
  const bool is_ideal =
      std::ranges::none_of(std::array{"freqs", "amps", "phases", "mask"}, is_given);
  return is_ideal ? tones::without_tones(arguments) : arguments;
}

Array gains_of(const Arguments& arguments, const Array& delays) {
  const Array given =
      arguments.has("gains") ? arguments.get<Array>("gains") : Array::of<double>("gains", {}, {1});
  const Array gains = given.spread_over({delays.rows()})
                          .as_vector("--gains needs one real or complex number for each target");
  if (gains.size() != delays.rows()) {
    refuse("the number of targets must agree, but {} gives {} and {} gives {}", gains.name(),
           gains.size(), delays.name(), delays.rows());
  }
  return is_complex(gains.dtype()) ? as_pairs(gains) : gains.reshaped({gains.size(), 1});
}

}  // namespace

Inputs::Inputs(const Arguments& arguments)
    : noise(for_tones(arguments)),
      delays(noise.delays.value_or(Array())),
      moves(noise.moves),
      gains(gains_of(arguments, delays)),
      carrier(arguments.get<double>("carrier")),
      slope(arguments.get<double>("slope")),
      tolerance(tones::tolerance_of(arguments)),
      output_shape(arguments.get<Array>("times").shape()),
      description(noise.describe()) {
  // Beside the times' axes, the noise has one of targets, after any of realisations.
  if (noise.output_shape.size() > 3) output_shape.insert(output_shape.begin(), noise.realisations);
  if (noise.freqs.size() == 0) description.front() = "tones: none, so there is no phase noise";
  noise.delays.reset();
  noise.moves = false;
  noise.targets = 1;
}

std::vector<std::complex<double>> Inputs::read_gains(Range some) const {
  const Index parts = gains.row_length();
  const auto values = gains.finite_values({some.begin * parts, some.end * parts});
  std::vector<std::complex<double>> numbers(some.size());
  for (Index i = 0; i < some.size(); ++i)
    numbers[i] = {values[i * parts], parts == 2 ? values[2 * i + 1] : 0};
  return numbers;
}

}  // namespace shardrun::beat

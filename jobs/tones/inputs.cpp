#include "tones/inputs.hpp"

#include "shardrun/error.hpp"
#include "tones/mask.hpp"

namespace shardrun::tones {
namespace {

constexpr Index kDefaultCount = 10'000;

}  // namespace

Inputs::Inputs(const Arguments& arguments) : times(arguments.get<Array>("times")) {
  read_tones(arguments);
  if (arguments.has("delays")) read_delays(arguments.get<Array>("delays"));
  output_shape.insert(output_shape.end(), times.shape().begin(), times.shape().end());
}

void Inputs::read_tones(const Arguments& arguments) {
  is_from_mask = arguments.has("mask");
  if (is_from_mask) {
    if (arguments.has("freqs") || arguments.has("amps") || arguments.has("phases")) {
      refuse("--mask replaces --freqs, --amps and --phases; give one or the others");
    }
    const auto number = [&](const char* name, Index fallback) {
      return arguments.has(name) ? arguments.get<Index>(name) : fallback;
    };
    const MaskTones made = tones_from_mask(arguments.get<Array>("mask"),
                                           number("count", kDefaultCount), number("seed", 0));
    freqs = made.freqs;
    amps = per_tone(made.amps, "amps");
    phases = per_tone(made.phases, "phases");
    return;
  }
  if (!arguments.has("freqs") || !arguments.has("amps"))
    refuse("give --freqs and --amps, or --mask");
  if (arguments.has("count") || arguments.has("seed")) refuse("--count and --seed go with --mask");
  freqs =
      arguments.get<Array>("freqs").as_vector("--freqs needs one frequency for each tone, as [F]");
  amps = per_tone(arguments.get<Array>("amps"), "amps");
  if (arguments.has("phases")) phases = per_tone(arguments.get<Array>("phases"), "phases");
}

Array Inputs::per_tone(const Array& array, const char* option) {
  const Index count = freqs.size();
  Array matrix = array.squeezed(2);
  if (matrix.shape().size() == 2 && matrix.row_length() == count) {
    if (!output_shape.empty() && realisations != matrix.rows() && realisations != 1 &&
        matrix.rows() != 1) {
      refuse("{} has {} realisations and --amps has {}; they must agree", array.name(),
             matrix.rows(), realisations);
    }
    if (matrix.rows() != 1) realisations = matrix.rows();
    output_shape = {realisations};
    return matrix;
  }
  if (array.size() != count || (count > 0 && array.squeezed(1).shape().size() > 1)) {
    refuse(
        "{0} is {1} and there are {2} frequencies; --{3} needs [{2}], or [B, {2}] for B "
        "realisations",
        array.name(), format_shape(array.shape()), count, option);
  }
  return array.reshaped({1, count});
}

void Inputs::read_delays(const Array& given) {
  const Array matrix = given.squeezed(2);
  moves = matrix.shape().size() == 2 && matrix.row_length() == times.rows();
  delays = moves ? matrix
                 : given.as_vector(fmt::format(
                       "--delays needs [T], or [T, {}] to give each row of the times its own",
                       times.rows()));
  targets = delays->rows();
  output_shape.push_back(targets);
}

std::vector<std::string> Inputs::describe() const {
  std::vector<std::string> lines{
      fmt::format("tones: {} from {}, in {} realisation{}", freqs.size(), freqs.name(),
                  realisations, realisations == 1 ? "" : "s"),
      fmt::format("times: {} {} from {}", format_shape(times.shape()), times.dtype().name(),
                  times.name())};
  if (delays)
    lines.push_back(fmt::format("delays: {} {} target{}", targets, moves ? "moving" : "fixed",
                                targets == 1 ? "" : "s"));
  return lines;
}

}  // namespace shardrun::tones

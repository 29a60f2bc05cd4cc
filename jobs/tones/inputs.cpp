#include "tones/inputs.hpp"

#include <algorithm>

#include "shardrun/blocks.hpp"
#include "shardrun/error.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::tones {

Inputs::Inputs(const Arguments& arguments)
    : times(arguments.get<Array>("times")), is_from_mask(arguments.has("mask")) {
  if (!is_from_mask) read_tones(arguments);
  if (arguments.has("delays")) read_delays(arguments.get<Array>("delays"));
  if (is_from_mask) read_mask(arguments);
  output_shape.insert(output_shape.end(), times.shape().begin(), times.shape().end());
}

Record Inputs::record() const {
  const auto span_of = [](const Array& array, double least, double most) {
    std::vector<double> scratch;
    for_pieces({0, array.size()}, 4 * kKiB, [&](Range some) {
      const auto [low, high] = std::ranges::minmax(array.finite_elements(some, scratch));
      least = std::min(least, low);
      most = std::max(most, high);
    });
    return std::max(most - least, 0.0);
  };
  return {times.size(),
          span_of(times, INFINITY, -INFINITY) + (delays ? span_of(*delays, 0, 0) : 0)};
}

void Inputs::read_mask(const Arguments& arguments) {
  if (arguments.has("freqs") || arguments.has("amps") || arguments.has("phases"))
    refuse("--mask replaces --freqs, --amps and --phases; give one or the others");
  mask_.emplace(arguments.get<Array>("mask"));
  if (arguments.has("seed")) seed_ = arguments.get<Index>("seed");
  is_gaussian = !arguments.has("count");
  if (is_gaussian) return take(mask_->gaussian(record(), seed_));
  take_log_spaced(arguments.get<Index>("count"));
  if (const double needed = mask_->log_spaced_needed(record());
      static_cast<double>(freqs.size()) < needed) {
    advice = fmt::format(
        "{} tones are too few for these times, so a spectrum of the signal shows lines; it takes "
        "about "
        "{:.1e}, or leave out --count",
        freqs.size(), needed);
  }
}

void Inputs::take(const MaskTones& made) {
  freqs = made.freqs;
  amps = made.amps.reshaped({1, freqs.size()});
  phases = made.phases.reshaped({1, freqs.size()});
}

void Inputs::read_tones(const Arguments& arguments) {
  if (!arguments.has("freqs") || !arguments.has("amps"))
    refuse("give --freqs and --amps, or --mask");
  if (arguments.has("count") || arguments.has("seed")) refuse("--count and --seed go with --mask");
  freqs =
      arguments.get<Array>("freqs").as_vector("--freqs needs one frequency for each tone, as [F]");
  amps = per_tone(arguments.get<Array>("amps"), "amps");
  if (arguments.has("phases")) phases = per_tone(arguments.get<Array>("phases"), "phases");
}

Array Inputs::per_tone(const Array& given, const char* option) {
  const Index count = freqs.size();
  const Array array = given.spread_over({count});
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

std::vector<std::string> Inputs::notes() const {
  std::vector<std::string> lines;
  if (times.dtype().kind == 'f' && times.dtype().fits_float()) {
    lines.push_back(
        fmt::format("the times are {}, and the signal is for those rounded values; radar phases "
                    "need float64 times",
                    times.dtype().name()));
  }
  if (!advice.empty()) lines.push_back(advice);
  return lines;
}

Arguments without_tones(Arguments arguments) {
  for (const char* name : {"freqs", "amps"}) arguments.set(name, Array::of<double>(name, {0}, {}));
  return arguments;
}

double tolerance_of(const Arguments& arguments) {
  constexpr double kFinest = 1e-14;
  const double tolerance = arguments.get<double>("tol");
  if (tolerance < kFinest)
    refuse("--tol {} is beyond float64's reach; the least is {}", tolerance, kFinest);
  return tolerance;
}

void write_tones(Context& context, const Inputs& inputs) {
  write_copy(context, "freqs", inputs.freqs);
  write_copy(context, "amps", inputs.amps.squeezed(1));
  if (inputs.phases) write_copy(context, "phases", inputs.phases->squeezed(1));
}

}  // namespace shardrun::tones

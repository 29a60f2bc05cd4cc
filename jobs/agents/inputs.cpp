#include "agents/inputs.hpp"

#include "shardrun/error.hpp"

namespace shardrun::agents {
namespace {

/// The angles in four forms, the next ones in two, and the updaters.
constexpr Index kBytesPerAgent = 72;
constexpr Index kMostAgents = Index{1} << 32;
constexpr double kLargestAngle = 1e100;

template <class IsValid>
std::vector<double> checked_values(const Array& array, const IsValid& is_valid,
                                   const std::string& remedy) {
  auto values = array.finite_values();
  array.require_each(0, values, remedy, [&](Index i) { return is_valid(values[i]); });
  return values;
}

Array per_agent(const Arguments& arguments, const std::string& option, Index count) {
  const Array given = arguments.get<Array>(option).spread_over({count});
  const std::string wanted =
      fmt::format("--{} needs one value for each of the {} agents", option, count);
  if (given.size() != count)
    refuse("{} is {}; {}", given.name(), format_shape(given.shape()), wanted);
  return given.as_vector(wanted);
}

std::vector<bool> read_updated(const Arguments& arguments, Index count) {
  if (arguments.has("update") != arguments.has("index-base")) {
    refuse("--update and --index-base go together: 0 if the first agent is 0, or 1 as in Julia");
  }
  std::vector<bool> updated(count, !arguments.has("update"));
  if (!arguments.has("update")) return updated;
  const Array indices = arguments.get<Array>("update").as_vector("--update needs a list of agents");
  if (indices.dtype().kind == 'b')
    refuse("{} is a mask; --update needs the agents' indices", indices.name());
  const double base = arguments.get<std::string>("index-base") == "1" ? 1 : 0;
  const auto is_index = [&](double index) {
    return index == std::floor(index) && index >= base && index - base < static_cast<double>(count);
  };
  for (const double index :
       checked_values(indices, is_index,
                      fmt::format("with --index-base {}, the agents are {} to {}", base, base,
                                  count - 1 + static_cast<Index>(base)))) {
    updated[static_cast<Index>(index - base)] = true;
  }
  return updated;
}

}  // namespace

Inputs::Inputs(Context& context, const Arguments& arguments) {
  const Array angles =
      arguments.get<Array>("theta").as_vector("--theta needs one angle for each agent");
  const Index count = angles.size();
  if (count > kMostAgents) refuse("{} has {} agents, and the limit is 2^32", angles.name(), count);
  context.require_memory(round_up(count, kGroup) * kBytesPerAgent,
                         fmt::format("the state of {} agents", count));
  theta = checked_values(
      angles, [](double angle) { return std::abs(angle) <= kLargestAngle; },
      "give angles in radians");

  const auto confidence = checked_values(
      per_agent(arguments, "confidence", count), [](double c) { return c <= 1; },
      "a confidence is at most 1");
  const auto updated = read_updated(arguments, count);
  for (Index agent = 0; agent < count; ++agent) {
    if (updated[agent]) updaters.push_back({agent, confidence[agent]});
  }

  always.resize(round_up(count, kGroup) / 32);
  if (!arguments.has("always")) return;
  const auto mask = checked_values(
      per_agent(arguments, "always", count), [](double flag) { return flag == 0 || flag == 1; },
      "--always takes a mask of 0 and 1");
  for (Index agent = 0; agent < count; ++agent)
    always[agent / 32] |= static_cast<std::uint32_t>(mask[agent]) << (agent % 32);
}

}  // namespace shardrun::agents

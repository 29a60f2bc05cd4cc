// A job of one's own: a piecewise function of three integer columns. nvcc builds it for CPUs and
// GPUs, and a plain C++ compiler for CPUs.
#include <shardrun/command.hpp>
#include <shardrun/row_job.hpp>

namespace {

using namespace shardrun;

/// a + b if c is below the cut, a − b if it is above, and the larger of the two if it is equal.
struct Piecewise {
  Index cut;

  // Every piece is computed and one is picked, so neither SIMD lanes nor GPU threads diverge.
  SHARDRUN_PORTABLE Index operator()(Index a, Index b, Index c) const {
    const auto sum = static_cast<Index>(std::uint64_t(a) + b);  // Unsigned, so that it may wrap.
    const auto difference = static_cast<Index>(std::uint64_t(a) - b);
    const Index larger = a > b ? a : b;
    return c < cut ? sum : (c > cut ? difference : larger);
  }
};

std::unique_ptr<Job> plan(Context& context, const Arguments& arguments) {
  return row_job<Index>(context, "result", Piecewise{arguments.get<Index>("cut")},
                        arguments.get<Array>("first"), arguments.get<Array>("second"),
                        arguments.get<Array>("switch"));
}

}  // namespace

int main(int argc, char** argv) {
  const JobSpec job{.name = "evaluate",
                    .summary = "A piecewise function of three integer columns",
                    .examples = {"mpirun -n 2 piecewise evaluate --first a.npy --second b.npy "
                                 "--switch c.npy --out found"},
                    .options = {required_array("first", "a, [N]"),
                                required_array("second", "b, [N]"),
                                required_array("switch", "c, [N]"),
                                {.name = "cut",
                                 .kind = Kind::Integer,
                                 .value = "N",
                                 .help = "Where the pieces meet",
                                 .fallback = "0",
                                 .least = INT64_MIN}},
                    .plan = plan,
                    .uses_gpu = kHasGpuCode};
  return command_main(argc, argv, {{job}});
}

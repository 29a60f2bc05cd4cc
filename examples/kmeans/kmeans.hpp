// Lloyd's algorithm, written once for CPUs and GPUs: a loop of sums over the rows, and then a map.
#pragma once

#include <shardrun/generator.hpp>
#include <shardrun/random.hpp>
#include <shardrun/rows.hpp>

namespace kmeans {

using namespace shardrun;

struct Nearest {
  Index clusters;
  Index dims;

  SHARDRUN_PORTABLE Index operator()(const double* row, const double* centres) const {
    Index best = 0;
    double least = HUGE_VAL;
    for (Index k = 0; k < clusters; ++k) {
      double square = 0;
      for (Index d = 0; d < dims; ++d)
        square += (row[d] - centres[k * dims + d]) * (row[d] - centres[k * dims + d]);
      if (square < least) best = k, least = square;
    }
    return best;
  }
};

/// Each cluster has the sum of its rows, and then their count.
struct AddToCluster {
  Nearest nearest;

  SHARDRUN_PORTABLE void operator()(const double* row, const double* centres, double* sums) const {
    double* own = sums + nearest(row, centres) * (nearest.dims + 1);
    for (Index d = 0; d < nearest.dims; ++d) own[d] += row[d];
    own[nearest.dims] += 1;
  }
};

class KMeans final : public Job {
 public:
  KMeans(Context& context, const Arguments& arguments)
      : context_(context),
        data_(arguments.get<Array>("data")),
        nearest_{arguments.get<Index>("clusters"), data_.row_length()},
        steps_(arguments.get<Index>("steps")),
        rows_(context, data_, nearest_.clusters * (nearest_.dims + 1)) {
    if (data_.rows() < nearest_.clusters) refuse("{} has fewer rows than --clusters", data_.name());
  }

  void prepare() override { rows_.prepare(); }

  void run() override {
    const Index dims = nearest_.dims;
    const auto step = [&](Index /*number*/, std::vector<double>& centres) {
      const auto sums = rows_.sum("sums", centres, AddToCluster{nearest_});
      const auto before = centres;
      for (Index i = 0; i < std::ssize(centres); ++i) {
        const double* own = &sums[i / dims * (dims + 1)];
        if (own[dims] > 0) centres[i] = own[i % dims] / own[dims];
      }
      return centres != before;
    };
    const auto centres = iterate(context_, {"step", "centres"}, steps_,
                                 data_.values({0, nearest_.clusters * dims}), step);
    rows_.map("labels", centres, nearest_);
    context_.declare("centres", kDType<double>, {nearest_.clusters, dims});
    if (context_.is_root()) context_.write<double>("centres", 0, centres);
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    const Index row = sample.pick(data_.rows());
    const auto values = data_.values({row * nearest_.dims, (row + 1) * nearest_.dims});
    const Index label = nearest_(values.data(), outputs.read("centres").to_vector<double>().data());
    expect_close("a label", row, outputs.read("labels").value(row), static_cast<double>(label));
  }

 private:
  Context& context_;
  Array data_;
  Nearest nearest_;
  Index steps_;
  Rows<double> rows_;
};

inline JobEntry entry() {
  const auto points = [](const Arguments& sizes) -> NamedArrays {
    const auto value = [seed = sizes.get<Index>("seed")](Index i) {
      return Random(seed, 0, i).uniform();
    };
    return {{"data", formula_array<float>("", {sizes.get<Index>("rows"), 4}, value)}};
  };
  return {{"kmeans",
           "Cluster rows, from the first ones as centres",
           {"kmeans kmeans --data x.npy"},
           {required_array("data", "[N, D]"), count_option("clusters", "K", "8", 1, 1 << 20),
            count_option("steps", "The most steps", "100", 0, INT32_MAX)},
           [](Context& context, const Arguments& given) {
             return std::make_unique<KMeans>(context, given);
           },
           kHasGpuCode},
          array_generator({.name = "generate kmeans",
                           .summary = "Write random points",
                           .examples = {},
                           .options = {count_option("rows", "Points", "50000", 8, INT32_MAX)},
                           .follow_up = {"--data", "@data", "--steps", "3"}},
                          points)};
}

}  // namespace kmeans

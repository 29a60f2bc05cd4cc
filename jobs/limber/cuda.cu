// The CUDA backend: the splines, then one product of [multipole][node] and [node][pair]. Its shapes
// depend on the input alone.
#include <cmath>

#include "limber/problem.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::limber {
namespace {

struct Bend {
  Spline spline;
  const double* logs;
  double* bends;

  __device__ void operator()(Index node) const {
    spline.bend(logs + node * spline.count, bends + node * spline.count, 1);
  }
};

/// Fills [multipole][node], with zeros past the last multipole.
struct Interpolate {
  Bend table;
  const Node* nodes;
  Index node_count;
  const double* orders;
  Index ells;
  TableSpan span;
  double* terms;

  __device__ void operator()(Index i) const {
    const Node& node = nodes[i % node_count];
    const double k = i / node_count < ells ? orders[i / node_count] / node.r : 0;
    terms[i] = 0;
    if (span.holds(k) == 0) return;
    const double x = std::log(k);
    const Index piece = table.spline.piece_of(x);
    const Index knot = i % node_count * table.spline.count + piece;
    terms[i] = node.weight *
               std::exp(table.spline.blend(piece, x).of(table.logs + knot, table.bends + knot, 1));
  }
};

/// Fills [node][pair]. There is a thread for each [node][bin][bin].
struct MultiplyWindows {
  const double* windows;
  Index stride;
  Index bins;
  double* products;

  __device__ void operator()(Index thread) const {
    const Index node = thread / (bins * bins);
    const Index i = thread / bins % bins;
    const Index j = thread % bins;
    if (j > i) return;
    products[(node * bins * (bins + 1) + i * (i + 1)) / 2 + j] =
        windows[i * stride + node] * windows[j * stride + node];
  }
};

class CudaEngine final : public Engine {
 public:
  CudaEngine(Context& context, const Problem& problem)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        ells_(std::clamp<Index>(problem.ells(), 1, 256)) {
    const Index each = 8 * (2 * problem.wavenumbers() + ells_ + problem.pairs());
    // A small problem takes small steps, so that it fits a cap well below its own size.
    const Index bytes = std::min(64 * kMiB, problem.power.array.size() / 4);
    length_ = std::min(std::max<Index>(bytes / each, 32), problem.nodes);
    context.require_memory(length_ * each + problem.cosmology_bytes() +
                               8 * ells_ * problem.pairs() + 48 * problem.wavenumbers() +
                               8 * problem.ells(),
                           "one cosmology");
    knots_ = cuda::to_device<Knot>(device_, problem.knots);
    orders_ = cuda::to_device<double>(device_, problem.orders);
  }

  [[nodiscard]] int workers() const override { return 1; }
  [[nodiscard]] Index most_ells() const override { return ells_; }
  [[nodiscard]] Index grain() const override { return ells_; }

  void integrate(const Cosmology& cosmology, Range ells, int /*worker*/, double* out) override {
    const Index pairs = problem_.pairs();
    const Index width = problem_.wavenumbers();
    const auto nodes = cuda::to_device<Node>(device_, cosmology.nodes());
    const auto windows = cuda::to_device<double>(device_, cosmology.windows());
    const cuda::DeviceArray<double> sums(device_, ells_ * pairs);
    for_pieces({0, problem_.nodes}, length_, [&](Range some) {
      const Index count = some.size();
      logs_.resize(count * width);
      context_.parallel(some, 64, context_.resources().threads, [&](Range rows, int /*worker*/) {
        cosmology.log_power(rows, &logs_[(rows.begin - some.begin) * width]);
      });
      const auto logs = cuda::to_device<double>(device_, logs_);
      const cuda::DeviceArray<double> bends(device_, logs.size());
      const cuda::DeviceArray<double> terms(device_, ells_ * count);
      const cuda::DeviceArray<double> products(device_, count * pairs);
      const Bend table{{knots_.data(), width}, logs.data(), bends.data()};
      cuda::for_each(device_, count, table);
      cuda::for_each(
          device_, terms.size(),
          Interpolate{table, nodes.data() + some.begin, count, orders_.data() + ells.begin,
                      ells.size(), problem_.table_span, terms.data()});
      cuda::for_each(device_, count * problem_.bins * problem_.bins,
                     MultiplyWindows{windows.data() + some.begin, problem_.nodes, problem_.bins,
                                     products.data()});
      device_.multiply({terms.data(), ells_, count, count}, {products.data(), count, pairs, pairs},
                       {sums.data(), ells_, pairs, pairs}, some.begin > 0);
    });
    device_.download(sums.data(), std::span(out, ells.size() * pairs));
  }

 private:
  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  Index ells_;
  /// The nodes in one step.
  Index length_;
  cuda::DeviceArray<Knot> knots_;
  cuda::DeviceArray<double> orders_;
  std::vector<double> logs_;
};

}  // namespace

Engine* shardrun_limber_cuda_engine(Context& context, const Problem& problem) {
  return new CudaEngine(context, problem);
}

}  // namespace shardrun::limber

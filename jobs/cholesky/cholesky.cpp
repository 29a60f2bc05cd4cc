// Cholesky factors, log-determinants and solutions for a stack of symmetric positive definite
// matrices.
//
// Each matrix is factorised as A = L·Lᵀ. Its log-determinant is twice the sum of the logarithms of
// L's diagonal, and a right-hand side takes one forward and one backward substitution. On CPUs,
// small matrices take one SIMD lane each, and larger ones go in panels of fixed tiles. On a GPU,
// small systems go thousands to a launch, and large ones to cuSOLVER.
//
// The matrices are independent, so each rank factorises and writes its own, a window at a time. One
// matrix is never divided among ranks.
#include "registry.hpp"

#include <numeric>
#include <optional>
#include <utility>

#include "cholesky/factoriser.hpp"
#include "cholesky/matrices.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/random.hpp"

namespace shardrun::cholesky {
namespace {

/// Unit axes go only if that leaves a plain batch.
Array without_unit_axes(const Array& given) {
  const Array squeezed = given.squeezed(3);
  return squeezed.shape().size() <= 3 ? squeezed : given;
}

/// One output's rows for a window of matrices. They are worked out in float64 and stored as `Out`.
template <class Out>
class Window {
 public:
  Window() = default;
  Window(const char* name, Index matrices, Index length, int workers, Index run)
      : name_(name), length_(length), spare_(matrices * length, Contents::Any) {
    for (int worker = 0; worker < workers && !kIsWide; ++worker) wide_.emplace_back(run * length);
  }

  void open(Context& context, Range matrices) {
    matrices_ = matrices;
    values_ = context.place_for(name_, matrices.begin * length_, matrices.size() * length_,
                                spare_.data());
  }
  double* place(Index matrix, int worker) const {
    if constexpr (kIsWide) return row(matrix);
    return wide_[worker].data();
  }
  void keep(Range run, const double* placed) const {
    if constexpr (!kIsWide) std::copy_n(placed, run.size() * length_, row(run.begin));
  }
  void write(Context& context) const {
    write_together<Out>(context, name_, matrices_.begin * length_,
                        {values_, static_cast<std::size_t>(matrices_.size() * length_)});
  }

 private:
  static constexpr bool kIsWide = std::is_same_v<Out, double>;

  [[nodiscard]] Out* row(Index matrix) const {
    return values_ + (matrix - matrices_.begin) * length_;
  }

  const char* name_ = "";
  Index length_ = 0;
  Buffer<Out> spare_;
  std::vector<Buffer<double>> wide_;
  Range matrices_;
  Out* values_ = nullptr;
};

template <class Out>
class Cholesky final : public Job {
 public:
  Cholesky(Context& context, const Arguments& arguments)
      : context_(context), matrices_(without_unit_axes(arguments.get<Array>("matrices"))) {
    const Shape& shape = matrices_.shape();
    if (shape.size() < 2 || shape.back() != shape.end()[-2] || shape.back() == 0)
      refuse("{} is {}; --matrices needs [D, D], with any leading axes", matrices_.name(),
             format_shape(shape));
    batch_shape_.assign(shape.begin(), shape.end() - 2);
    sizes_ = {.count = element_count(batch_shape_), .dims = shape.back(), .takes_runs = true};
    context.report().inputs = {fmt::format("matrices: {0} of {1} × {1} from {2}", sizes_.count,
                                           sizes_.dims, matrices_.name())};
    if (arguments.has("rhs")) take_rhs(arguments.get<Array>("rhs"));
    factoriser_ = make_factoriser(context, sizes_);
    context.report().method = factoriser_->method();

    const int threads = context.resources().threads;
    window_ =
        context.window_length(factoriser_->blocks(), sizes_.bytes_each() + 8 * sizes_.dims + 8);
    factors_ = {"factor", window_, sizes_.dims * sizes_.dims, threads, sizes_.longest_run()};
    solutions_ = {"solution", window_, sizes_.dims * sizes_.columns, threads, sizes_.longest_run()};
    scratch_.resize(threads);
    logdets_ = {"logdet", window_, 1, threads, 1};
    diagonals_ = Buffer<double>(window_ * sizes_.dims, Contents::Any);
  }

  void run() override {
    context_.declare("factor", kDType<Out>, matrices_.shape());
    context_.declare("logdet", kDType<double>, batch_shape_);
    if (rhs_) context_.declare("solution", kDType<Out>, rhs_->shape());
    context_.begin_stage("cholesky", factoriser_->blocks());
    map_windows(context_, "matrices", factoriser_->blocks(), window_, [&](Range own) {
      factors_.open(context_, own);
      solutions_.open(context_, own);
      logdets_.open(context_, own);
      const auto diagonal = [&](Index i) {
        return diagonals_.data() + (i - own.begin) * sizes_.dims;
      };
      const auto read = [&](Range run, int worker) {
        return load(run, scratch_[worker], diagonal(run.begin));
      };
      const auto place = [&](Range run, int worker) {
        return Solved{factors_.place(run.begin, worker), solutions_.place(run.begin, worker)};
      };
      const auto finish = [&](Range run, int worker, Solved solved) {
        for (Index i = run.begin; i < run.end; ++i) {
          const double* factor = solved.factor + (i - run.begin) * sizes_.dims * sizes_.dims;
          *logdets_.place(i, worker) = log_determinant(i, factor, diagonal(i));
        }
        factors_.keep(run, solved.factor);
        solutions_.keep(run, solved.solution);
      };
      factoriser_->solve(own, {read, place, finish});
      context_.advance(static_cast<double>(own.size()));
      factors_.write(context_);
      logdets_.write(context_);
      if (rhs_) solutions_.write(context_);
    });
  }

  [[nodiscard]] RowOutputs row_outputs() const override {
    if (batch_shape_.empty()) return {};
    return {{matrices_, rhs_.value_or(Array())}, {{"factor", 0}, {"logdet", 0}, {"solution", 0}}};
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    if (sizes_.count == 0) return;
    const Index dims = sizes_.dims;
    const Index index = sample.pick(sizes_.count);
    const Index i = sample.pick(dims);
    const Index j = sample.pick(dims);
    const auto row_of = [&](const Array& array, Index row) {
      return array.values({(index * dims + row) * dims, (index * dims + row + 1) * dims});
    };
    const Array factor = outputs.read("factor");
    const auto entries = row_of(matrices_, i);
    const double precision = precision_of(kDType<Out>);
    expect_product(row_of(factor, i), row_of(factor, j),
                   std::midpoint(entries[j], row_of(matrices_, j)[i]), precision, index);
    if (sizes_.columns == 0) return;
    const Index first = index * dims * sizes_.columns + sample.pick(sizes_.columns);
    const Array solution = outputs.read("solution");
    double product = 0;
    double size = 0;
    for (Index k = 0; k < dims; ++k) {
      const double x = solution.value(first + k * sizes_.columns);
      const Index row = (index * dims + k) * dims;
      product += std::midpoint(entries[k], matrices_.value(row + i)) * x;
      size += std::sqrt(entries[i]) * std::sqrt(matrices_.value(row + k)) *
              (std::abs(x) + std::numeric_limits<Out>::min());  // It may have underflowed.
    }
    if (!std::isfinite(size)) return;  // The solution is too large for its type.
    expect_close("a row of A·x", index, product, rhs_->value(first + i * sizes_.columns),
                 8 * static_cast<double>(dims) * precision * size);
  }

 private:
  struct Scratch {
    std::vector<double> matrix;
    std::vector<double> rhs;
  };

  void take_rhs(const Array& given) {
    Shape leading = batch_shape_;
    leading.push_back(sizes_.dims);
    const auto fits = [&](const Shape& shape) {
      return (shape.size() == leading.size() || shape.size() == leading.size() + 1) &&
             std::equal(leading.begin(), leading.end(), shape.begin());
    };
    rhs_ = fits(given.shape()) ? given : given.squeezed(leading.size());
    if (!fits(rhs_->shape())) {
      refuse("{} is {}; --rhs needs {}, or that with one more axis for several right-hand sides",
             given.name(), format_shape(given.shape()), format_shape(leading));
    }
    sizes_.columns = rhs_->shape().size() == leading.size() ? 1 : rhs_->shape().back();
    context_.report().inputs.push_back(
        fmt::format("rhs: {} for each matrix from {}", sizes_.columns, given.name()));
  }

  System load(Range run, Scratch& scratch, double* diagonals) const {
    const Index dims = sizes_.dims;
    const double* matrices = read_symmetric(matrices_, dims, run, scratch.matrix);
    for (Index top = 0; top < run.size() * dims; top += dims) {
      for (Index i = 0; i < dims; ++i) diagonals[top + i] = matrices[(top + i) * dims + i];
    }
    if (!rhs_) return {matrices, nullptr};
    const Index length = dims * sizes_.columns;
    return {matrices,
            rhs_->finite_elements({run.begin * length, run.end * length}, scratch.rhs).data()};
  }

  /// It refuses a pivot that is no more than rounding, beside the matrix's own diagonal.
  double log_determinant(Index index, const double* factor, const double* diagonal) const {
    const Index dims = sizes_.dims;
    const double noise = static_cast<double>(dims) * 0x1p-52;
    double logs = 0;
    double product = 1;
    for (Index i = 0; i < dims; ++i) {
      const double pivot = factor[i * dims + i];
      if (!(pivot * pivot > noise * diagonal[i])) {
        refuse(
            "{} is not positive definite, or is singular to rounding; mend it, or add a small "
            "multiple of the unit matrix",
            name_of_matrix(matrices_, index));
      }
      product *= pivot;
      if (product < 1e-100 || product > 1e100) logs += std::log(std::exchange(product, 1));
    }
    return 2 * (logs + std::log(product));
  }

  Context& context_;
  Array matrices_;
  std::optional<Array> rhs_;
  Shape batch_shape_;
  Sizes sizes_;
  std::unique_ptr<Factoriser> factoriser_;
  Index window_ = 0;
  Window<Out> factors_;
  Window<Out> solutions_;
  Window<double> logdets_;
  Buffer<double> diagonals_;
  std::vector<Scratch> scratch_;
};

NamedArrays make_inputs(const Arguments& arguments) {
  const Index count = arguments.get<Index>("matrices");
  const Index dims = arguments.get<Index>("dims");
  const Index seed = arguments.get<Index>("seed");
  const auto kernel_row = [=](Index row, std::span<double> values) {
    Random random(seed, 0, row / dims);
    const double reach = 2 + 20 * random.uniform();
    const double nugget = 0.01 + random.uniform();
    for (Index j = 0; j < dims; ++j) {
      const double distance = static_cast<double>(row % dims - j) / reach;
      values[j] = 1 / (1 + distance * distance) + (j == row % dims ? nugget : 0);
    }
  };
  const auto observation = [=](Index i) { return Random(seed, 1, i).uniform() - 0.5; };
  return {{"matrices", run_formula_array<double>("", {count, dims, dims}, dims, kernel_row)},
          {"rhs", formula_array<double>("", {count, dims}, observation)}};
}

}  // namespace

JobSpec job_spec() {
  return {
      .name = "cholesky",
      .summary = "Factorise a batch of symmetric positive definite matrices, and solve with them",
      .examples = {"mpirun -n 2 shardrun cholesky --matrices kernels.npy --rhs y.npy --out solved"},
      .options =
          {
              required_array("matrices",
                             "The matrices: [B, D, D], where B may be several axes, or one [D, D]"),
              {"rhs", Kind::Array, "ARRAY",
               "Solve A x = rhs for these right-hand sides: [B, D] or [B, D, M]; for one matrix, "
               "[D] or [D, M]"},
          },
      .plan = [](Context& context, const Arguments& arguments) -> std::unique_ptr<Job> {
        const auto is_narrow = [&](const char* name) {
          if (!arguments.has(name)) return true;
          const DType dtype = arguments.get<Array>(name).dtype();
          return dtype.kind == 'f' && dtype.fits_float();
        };
        if (is_narrow("matrices") && is_narrow("rhs"))
          return std::make_unique<Cholesky<float>>(context, arguments);
        return std::make_unique<Cholesky<double>>(context, arguments);
      },
      .outputs = {{"factor", "The lower triangular factors"},
                  {"logdet", "The logarithms of the determinants"},
                  {"solution", "With --rhs: the solutions x, in its shape"}}};
}

JobSpec generator_spec() {
  return array_generator(
      {.name = "generate cholesky",
       .summary = "Write the kernel matrices of Gaussian processes, and observations",
       .examples = {"shardrun generate cholesky --matrices 1e4 --dims 64 --out kernels"},
       .options = {count_option("matrices", "Matrices", "2000", 0, Index{1} << 32),
                   count_option("dims", "Rows of each", "30", 1, Index{1} << 15)},
       .follow_up = {"--matrices", "@matrices", "--rhs", "@rhs"}},
      make_inputs);
}

}  // namespace shardrun::cholesky

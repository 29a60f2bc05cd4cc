#include <gmock/gmock.h>

#include <cmath>
#include <complex>
#include <numbers>

#include "runtime/gpu_arrays.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::beat_test {
namespace {

using testing::HasSubstr;
using Values = std::vector<double>;
using Complex = std::complex<double>;
using Wide = long double;

constexpr Wide kWideTurn = 2 * std::numbers::pi_v<Wide>;

const JobSpec& beat() {
  return find_job("beat").job;
}

bool is_on_cpu() {
  return world().backend == Backend::Cpu;
}

double largest(const Values& values) {
  double most = 0;
  for (const double value : values) most = std::max(most, std::abs(value));
  return most;
}

struct Scene {
  Index rows = 3;
  Index columns = 37;
  Index targets = 19;
  double start = 0;
  double step = 1e-7;
  double jitter = 0;
  double least_delay = 1e-8;
  double most_delay = 1e-6;
  bool moves = true;
  Values freqs = random_values(20, -1e7, 1e7, 1);
  Index realisations = 1;
  double gain = 1;
  double carrier = 77e9;
  double slope = 1e13;
  double tolerance = 1e-8;

  [[nodiscard]] Values times() const {
    Values all = random_values(rows * columns, -1, 1, 2);
    for (Index i = 0; i < rows * columns; ++i) {
      const Index row = i / columns;
      all[i] = start + row * 1e-4 + (i % columns + jitter * all[i]) * step;
    }
    return all;
  }
  [[nodiscard]] Values delays() const {
    return random_values(targets * (moves ? rows : 1), least_delay, most_delay, 3);
  }
  [[nodiscard]] Values gains() const { return random_values(2 * targets, -gain, gain, 4); }
  [[nodiscard]] Values amps() const {
    return random_values(realisations * freqs.size(), 0.01, 0.1, 5);
  }
  [[nodiscard]] Values phases() const { return random_values(freqs.size(), -7, 7, 6); }

  [[nodiscard]] Arguments arguments() const {
    const Array parts = column("g", gains());
    Arguments all{
        {"times", Array::of("t", {rows, columns}, times())},
        {"delays", Array::of("d", moves ? Shape{targets, rows} : Shape{targets}, delays())},
        {"gains", Array::over("g", {'c', 16}, {targets}, parts.span<double>().data()).copy()},
        {"carrier", carrier},
        {"slope", slope},
        {"tol", tolerance}};
    if (freqs.empty()) return all;
    const Index count = std::ssize(freqs);
    all.set("freqs", column("f", freqs));
    all.set("amps",
            Array::of("m", realisations > 1 ? Shape{realisations, count} : Shape{count}, amps()));
    all.set("phases", column("p", phases()));
    return all;
  }
};

std::vector<Complex> beat_of(const Outcome& outcome) {
  const Array array = outcome.outputs.read("beat");
  std::vector<Complex> values(array.size());
  array.copy_to(std::as_writable_bytes(std::span(values)));
  return values;
}

/// The definition in long double, and the bound of docs/beat.md.
class Reference {
 public:
  explicit Reference(Scene scene) : scene_(std::move(scene)) {}

  [[nodiscard]] Complex at(Index element) const {
    const Index place = element % std::ssize(times_);
    const Index row = place / scene_.columns;
    const Wide time = times_[place];
    const Wide since = time - times_[row * scene_.columns];
    const Wide sent = noise(element, time);
    std::complex<Wide> sum;
    for (Index k = 0; k < scene_.targets; ++k) {
      const Wide delay = delays_[scene_.moves ? k * scene_.rows + row : k];
      const Wide turns = delay * (scene_.carrier + scene_.slope * (since - delay / 2));
      sum += std::complex<Wide>(gains_[2 * k], gains_[2 * k + 1]) *
             std::polar<Wide>(1, radians(turns) + sent - noise(element, time - delay));
    }
    return Complex(sum);
  }

  [[nodiscard]] double bound(Index element) const {
    const double delay = largest(delays_);
    const double duration = std::abs(scene_.step) * (scene_.columns - 1 + 2 * scene_.jitter);
    const double turns =
        delay * (std::abs(scene_.carrier) + std::abs(scene_.slope) * (duration + delay / 2));
    double each = 0x1p-50 * kTurn * (turns + 1);
    for (std::size_t i = 0; i < scene_.freqs.size(); ++i) {
      const double phase = kTurn * std::abs(scene_.freqs[i]) * (reach_ + delay);
      each += 4 * amp(element, i) * (scene_.tolerance + 0x1p-50 * (phase + std::abs(phases_[i])));
    }
    double gain = 0;
    for (Index k = 0; k < scene_.targets; ++k) gain += std::hypot(gains_[2 * k], gains_[2 * k + 1]);
    return gain * each;
  }

 private:
  static Wide radians(Wide turns) { return kWideTurn * (turns - std::rint(turns)); }
  [[nodiscard]] double amp(Index element, std::size_t tone) const {
    return amps_[element / times_.size() * scene_.freqs.size() + tone];
  }
  [[nodiscard]] Wide noise(Index element, Wide time) const {
    Wide sum = 0;
    for (std::size_t i = 0; i < scene_.freqs.size(); ++i)
      sum += 2 * amp(element, i) * std::cos(radians(scene_.freqs[i] * time) + phases_[i]);
    return sum;
  }

  Scene scene_;
  Values times_ = scene_.times();
  Values delays_ = scene_.delays();
  Values gains_ = scene_.gains();
  Values amps_ = scene_.amps();
  Values phases_ = scene_.phases();
  double reach_ = largest(times_);
};

/// Either split must keep the bound, and give the bits of one rank with one thread.
void expect_right(const Scene& scene, const std::string& method) {
  Arguments arguments = scene.arguments();
  arguments.set("split", "targets");
  const Outcome by_targets = run(beat(), arguments, {.threads = 3, .checks = 2});
  arguments.set("split", "times");
  const Outcome by_times = run(beat(), arguments, {.threads = 2});
  if (!is_root()) return;
  Team alone;
  Outcome plain;
  run_job(beat(), arguments, {.backend = world().backend, .threads = 1}, alone, plain.outputs);
  const auto found = beat_of(plain);
  EXPECT_EQ(by_targets.report.ranks.front().job_report.method, method);
  EXPECT_TRUE(beat_of(by_targets) == found);
  EXPECT_TRUE(beat_of(by_times) == found);

  const Index count = std::ssize(found);
  ASSERT_EQ(count, scene.realisations * scene.rows * scene.columns);
  const Reference reference(scene);
  const Index samples = std::min<Index>(count, 100);
  for (Index i = 0; i < samples; ++i) {
    const Index element = i * (count - 1) / std::max<Index>(samples - 1, 1);
    ASSERT_LE(std::abs(found[element] - reference.at(element)), reference.bound(element))
        << "at " << element;
  }
}

TEST(Beat, FiltersEvenChirps) {
  expect_right({}, "filter");
  expect_right({.columns = 131, .targets = 11, .moves = false, .realisations = 2}, "filter");
  expect_right({.step = -1e-7, .least_delay = -1e-6, .slope = -1e13}, "filter");
}

TEST(Beat, SumsEchoesAtAnyTimes) {
  expect_right({.targets = 11, .jitter = 0.3, .realisations = 2}, "echoes");
  expect_right({.targets = 3, .step = 1e-3}, "echoes");
  expect_right({.columns = 1, .targets = 9}, "echoes");
}

TEST(Beat, NeedsNoNoiseNorTargetsNorTimes) {
  expect_right({.freqs = {}}, "ideal");
  expect_right({.freqs = {}, .carrier = 0, .slope = 0}, "ideal");
  expect_right({.targets = 0, .freqs = {}}, "ideal");
  expect_right({.rows = 0, .moves = false}, "echoes");
}

TEST(Beat, KeepsItsBoundAtAnyToleranceAndScale) {
  if (!is_on_cpu()) GTEST_SKIP() << "needs only the host's plan";
  for (const double tolerance : {1e-2, 1e-5, 1e-11})
    expect_right({.tolerance = tolerance}, "filter");
  expect_right({.carrier = 0, .tolerance = 1e-14}, "echoes");
  expect_right({.gain = 1e-300}, "filter");
  expect_right({.gain = 1e190}, "filter");
  // One tone at the edge of the band meets the worst of the window, and of late times' rounding.
  for (const double start : {0.0, 1.0, 1024.0})
    expect_right({.columns = 300, .targets = 9, .start = start, .freqs = {9.9e6}}, "filter");
}

TEST(Beat, GivesTheSameBitsOverManyTilesAndBatches) {
  if (!is_on_cpu()) GTEST_SKIP() << "needs too many times for the simulator";
  const Values freqs = random_values(300, 0, 1e7, 7);
  expect_right({.rows = 600, .columns = 256, .targets = 4, .freqs = freqs}, "filter");
  expect_right({.rows = 2, .columns = 140'001, .targets = 4}, "filter");
  expect_right({.rows = 1, .columns = 70'001, .targets = 2, .jitter = 0.3, .freqs = freqs},
               "echoes");
  expect_right({.rows = 1, .columns = 5, .targets = 17000, .freqs = {1e6}}, "filter");
}

TEST(Beat, IsRightOnEverySimdTarget) {
  if (!is_on_cpu()) GTEST_SKIP() << "needs the CPU";
  for_each_simd_target([] { expect_right({.columns = 300, .targets = 9}, "filter"); });
}

TEST(Beat, ReadsStridedGainsFromAGpu) {
  if (is_on_cpu()) GTEST_SKIP() << "needs a GPU";
  const Array gains = Scene{.targets = 5}.arguments().get<Array>("gains");
  const Array on_gpu = to_gpu(gains, 0);
  GpuLayout layout = *on_gpu.source().gpu_layout();
  layout.shape = {3};
  layout.strides = {32};
  std::vector<Complex> all(5);
  std::vector<Complex> some(3);
  gains.copy_to(std::as_writable_bytes(std::span(all)));
  Array::on_gpu("g", layout).copy_to(std::as_writable_bytes(std::span(some)));
  EXPECT_THAT(some, testing::ElementsAre(all[0], all[2], all[4]));
}

TEST(Beat, RefusesBadInput) {
  const auto refusal = [](const std::string& option, Arguments::Value value) {
    Arguments arguments = Scene{.targets = 2}.arguments();
    arguments.set(option, std::move(value));
    return refusal_of([&] { run(beat(), arguments); });
  };
  Values times = Scene().times();
  times[40] = NAN;
  EXPECT_THAT(refusal("times", Array::of("t", {3, 37}, times)), HasSubstr("t, row 1, column 3"));
  EXPECT_THAT(refusal("times", Array::of("t", {3, 2, 2}, Values(12))), HasSubstr("each chirp"));
  EXPECT_THAT(refusal("delays", Array::of("d", {2, 2}, Values(4))), HasSubstr("[T, 3]"));
  EXPECT_THAT(refusal("delays", column<double>("d", {0, INFINITY})), HasSubstr("d, row 1"));
  EXPECT_THAT(refusal("delays", Scene{.targets = 2}.arguments().get<Array>("gains")),
              HasSubstr("g holds complex numbers"));
  EXPECT_THAT(refusal("gains", column<double>("g", {1, 2, 3})), HasSubstr("g gives 3"));
  EXPECT_THAT(refusal("gains", column<double>("g", {1, NAN})), HasSubstr("g, row 1"));
  const Values parts{1, 0, 1, NAN};
  EXPECT_THAT(refusal("gains", Array::over("g", {'c', 16}, {2}, parts.data())),
              HasSubstr("g, row 1 (counting"));
  EXPECT_THAT(refusal("gains", column<double>("g", {1, 1e300})), HasSubstr("rescale"));
  EXPECT_THAT(refusal("amps", column("m", Values(20, 1e15))), HasSubstr("no phase"));
  EXPECT_THAT(refusal("carrier", 1e30), HasSubstr("no phase"));
  EXPECT_THAT(refusal("tol", 1e-15), HasSubstr("1e-14"));
}

}  // namespace
}  // namespace shardrun::test::beat_test

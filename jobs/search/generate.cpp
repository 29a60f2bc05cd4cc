// Sample inputs that behave like face descriptors: unit vectors, several for each person.
#include <algorithm>
#include <cmath>

#include "search/score.hpp"
#include "search/search.hpp"
#include "shardrun/passes.hpp"
#include "shardrun/random.hpp"

namespace shardrun::search {
namespace {

constexpr Index kRowsPerPerson = 5;
/// Two pictures of one person then have a cosine of about 1 / (1 + 0.4²) = 0.86.
constexpr float kPictureSpread = 0.4F;

enum Stream : std::uint8_t { kPeople, kGallery, kQueries };

class Generator final : public Job {
 public:
  Generator(Context& context, const Arguments& arguments)
      : context_(context),
        rows_(arguments.get<Index>("rows")),
        queries_(arguments.get<Index>("queries")),
        dims_(arguments.get<Index>("dims")),
        seed_(arguments.get<Index>("seed")),
        people_(std::max<Index>(rows_ / kRowsPerPerson, 1)) {
    context.require_memory(4 * dims_ * kBytes<float>, "one row");
    context.findings().method = "philox";
    context.findings().shard = context.shard(blocks(rows_));
  }

  void run() override {
    write("gallery", kGallery, rows_);
    write("queries", kQueries, queries_);
  }

 private:
  [[nodiscard]] Blocks blocks(Index rows) const { return {rows, ceil_div(4 * kKiB, dims_)}; }

  void write(const std::string& name, Stream stream, Index rows) {
    context_.declare(name, kDType<float>, {rows, dims_});
    context_.begin_stage(name, static_cast<double>(context_.shard(blocks(rows)).size()));
    map<float>(context_, blocks(rows), name, dims_,
               [&](Range block, int /*worker*/, std::span<float> values) {
                 for (Index row = block.begin; row < block.end; ++row) {
                   draw(Random(seed_, stream, row),
                        values.subspan((row - block.begin) * dims_, dims_));
                 }
                 context_.advance(static_cast<double>(block.size()));
               });
  }

  /// A picture of a person chosen at random.
  void draw(Random random, std::span<float> picture) const {
    const auto person = static_cast<Index>(random.uniform() * static_cast<double>(people_));
    std::fill(picture.begin(), picture.end(), 0.0F);
    Random(seed_, kPeople, person).add_normal(picture, 1);
    random.add_normal(picture, kPictureSpread);
    const double length = std::sqrt(squared_length(picture.data(), dims_));
    for (float& value : picture) value = length == 0 ? 1 : static_cast<float>(value / length);
  }

  Context& context_;
  Index rows_;
  Index queries_;
  Index dims_;
  Index seed_;
  Index people_;
};

}  // namespace

JobSpec generator_spec() {
  return {.name = "generate search",
          .summary = "Write a gallery of face-like descriptors, and queries that match some",
          .examples = {"mpirun -n 2 shardrun generate search --rows 5e6 --queries 16 --out faces"},
          .options = {count_option("rows", "Gallery rows", "100000", 0, Index{1} << 40),
                      count_option("dims", "Values in a row", "256", 1, Index{1} << 20),
                      count_option("queries", "Queries", "3", 0, Index{1} << 40), seed_option()},
          .plan =
              [](Context& context, const Arguments& arguments) {
                return std::make_unique<Generator>(context, arguments);
              },
          .uses_gpu = false,
          .follow_up = {"--gallery", "@gallery", "--queries", "@queries", "--threshold", "0.8"}};
}

}  // namespace shardrun::search

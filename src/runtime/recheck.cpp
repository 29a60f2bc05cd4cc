#include "runtime/recheck.hpp"

#include "runtime/stopwatch.hpp"

namespace shardrun {

Index recheck(Job& job, Team& team, const Outputs& outputs, Index least, double seconds) {
  if (least == 0) return 0;
  const Stopwatch watch;
  const double allowed = std::max(0.02 * team.min(seconds), 0.05);
  const Index most = std::max(8, 2 * team.size());
  Index count = 0;
  // With half the time left unspent, a slow sample cannot overrun it.
  double spent = 0;
  while (count < least ||
         (count < most && spent + spent / static_cast<double>(count) < allowed / 2)) {
    Sample of_shard(count);
    job.check_shard(of_shard);
    Sample of_outputs(count++);
    if (team.is_root()) job.check_outputs(outputs, of_outputs);
    spent = team.max(watch.seconds());
  }
  return count;
}

}  // namespace shardrun

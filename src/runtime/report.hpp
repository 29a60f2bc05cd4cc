#pragma once

#include <string>
#include <vector>

#include "shardrun/run.hpp"

namespace shardrun {

/// Collective: every rank's report, by rank.
std::vector<RankReport> exchange_reports(Team& team, const RankReport& own);

/// The files that a report.json says were written with it; none if shardrun did not write it.
std::vector<std::string> files_in_report(const std::string& path);

}  // namespace shardrun

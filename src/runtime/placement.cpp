#include "runtime/placement.hpp"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/gpu_module.hpp"
#include "runtime/host.hpp"

namespace shardrun {
namespace {

// The rest is left to the page cache, the libraries' workspaces and other programs.
constexpr double kShareOfFreeHostMemory = 0.75;
constexpr double kShareOfFreeGpuMemory = 0.9;

/// What one rank can see.
struct RankInfo {
  Host host;
  std::vector<std::string> uuids;
  /// Why it has no usable GPU.
  std::string problem;
  /// For each GPU, what NCCL tells it apart by: the host or `NCCL_HOSTID`, and the PCI address.
  std::vector<std::string> nccl_ids;
};

std::vector<GpuInfo> usable_gpus(std::optional<int> chosen, std::string& problem) {
  std::vector<GpuInfo> gpus;
  try {
    gpus = gpu_module().gpus();
    std::erase_if(gpus, [&](const GpuInfo& other) { return chosen && other.ordinal != chosen; });
    problem = chosen ? fmt::format("GPU {} is not visible", *chosen) : "no GPU is visible";
    if (!gpus.empty()) problem = gpus.front().problem;
  } catch (const Error& error) {
    problem = error.what();
  }
  std::erase_if(gpus, [](const GpuInfo& gpu_info) { return !gpu_info.problem.empty(); });
  return gpus;
}

std::vector<RankInfo> exchange_ranks(Team& team, const RankInfo& own) {
  if (team.size() == 1) return {own};
  const auto packed = nlohmann::json::to_cbor(
      nlohmann::json::array({own.host.name, own.host.cores, own.uuids, own.problem, own.nccl_ids}));
  std::vector<RankInfo> ranks;
  for (const auto& text : team.all_gather({packed.begin(), packed.end()})) {
    const auto fields = nlohmann::json::from_cbor(text);
    ranks.push_back({{fields[0], fields[1]}, fields[2], fields[3], fields[4]});
  }
  return ranks;
}

/// For each rank, its place in its own list of GPUs: the first of those with the fewest takers.
std::vector<std::size_t> deal_gpus(const std::vector<RankInfo>& ranks) {
  std::map<std::string, int> takers;
  std::vector<std::size_t> dealt;
  for (const RankInfo& rank : ranks) {
    const auto gpu_info = std::min_element(
        rank.uuids.begin(), rank.uuids.end(),
        [&](const std::string& a, const std::string& b) { return takers[a] < takers[b]; });
    ++takers[*gpu_info];
    dealt.push_back(gpu_info - rank.uuids.begin());
  }
  return dealt;
}

Index least_on_any_rank(Team& team, double bytes) {
  return static_cast<Index>(team.min(bytes));
}

void open_gpu(Team& team, const Settings& settings, const std::vector<RankInfo>& ranks,
              const std::vector<GpuInfo>& gpus, Placement& placement) {
  const auto dealt = deal_gpus(ranks);
  const GpuInfo& gpu_info = gpus[dealt[team.rank()]];
  std::set<std::string> nccl_gpus;
  int sharers = 0;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    nccl_gpus.insert(ranks[rank].nccl_ids[dealt[rank]]);
    sharers += ranks[rank].uuids[dealt[rank]] == gpu_info.uuid ? 1 : 0;
  }
  placement.gpu = gpu_module().open(gpu_info, team, placement.resources.threads);
  placement.gpu_info = gpu_info;
  placement.shares_gpu = sharers > 1;
  placement.device = gpu_info.name + " " + gpu_info.uuid;
  placement.backend_reason = "every rank has a GPU";
  if (nccl_gpus.size() < ranks.size()) {
    placement.backend_reason = "ranks share a GPU, which NCCL refuses, so they merge over MPI";
  } else if (team.size() > 1) {
    try {
      team.together([&] { placement.gpu->connect(); });
      placement.merge = "nccl";
    } catch (const Error& error) {
      placement.nccl_failed = true;
      placement.backend_reason = fmt::format("the ranks merge over MPI, because {}", error.what());
    }
  }
  team.barrier();  // Sharers of a GPU must all have taken their contexts' memory.
  const Index free = least_on_any_rank(
      team, kShareOfFreeGpuMemory * static_cast<double>(placement.gpu->free_bytes()) / sharers);
  placement.resources.gpu = placement.gpu.get();
  placement.resources.memory = settings.memory > 0 ? std::min(settings.memory, free) : free;
}

}  // namespace

void place(Team& team, const Settings& settings, bool job_uses_gpu, Placement& placement) {
  RankInfo own{Host::inspect(), {}, {}, {}};
  const bool wants_gpu = job_uses_gpu && settings.backend != Backend::Cpu;
  const auto gpus = wants_gpu ? usable_gpus(settings.gpu, own.problem) : std::vector<GpuInfo>();
  const char* nccl_host = std::getenv("NCCL_HOSTID");
  for (const GpuInfo& gpu_info : gpus) {
    own.uuids.push_back(gpu_info.uuid);
    own.nccl_ids.push_back((nccl_host != nullptr ? nccl_host : own.host.name) + " " +
                           gpu_info.bus_id);
  }
  const auto ranks = exchange_ranks(team, own);

  std::vector<Host> neighbours;
  for (const RankInfo& rank : ranks) {
    if (rank.host.name == own.host.name) neighbours.push_back(rank.host);
  }
  placement.host = own.host.name;
  placement.merge = team.size() > 1 ? "mpi" : "none";
  Resources& resources = placement.resources;
  resources.scratch = settings.scratch;
  resources.has_checkpoint = !settings.checkpoint.empty();
  resources.threads = settings.threads > 0 ? settings.threads : fair_threads(own.host, neighbours);
  placement.neighbours = static_cast<int>(neighbours.size());
  placement.lacks_cores = resources.threads > share_of_cores(own.host, neighbours);
  resources.host_memory = least_on_any_rank(
      team, kShareOfFreeHostMemory *
                static_cast<double>(
                    std::min(own.host.free_memory / placement.neighbours, own.host.own_memory)));

  const auto without = std::find_if(ranks.begin(), ranks.end(),
                                    [](const RankInfo& rank) { return rank.uuids.empty(); });
  if (without == ranks.end()) return open_gpu(team, settings, ranks, gpus, placement);
  if (!wants_gpu) {
    placement.backend_reason = job_uses_gpu ? "as requested" : kHostJobReason;
  } else if (team.size() == 1) {
    placement.backend_reason = without->problem;
  } else {
    placement.backend_reason = fmt::format("{} for rank {} on {}", without->problem,
                                           without - ranks.begin(), without->host.name);
  }
  if (wants_gpu && settings.backend == Backend::Cuda) {
    fail("--backend cuda cannot run: {}; ask for a GPU for each rank, or use --backend cpu",
         placement.backend_reason);
  }
  if (settings.memory > 0) resources.host_memory = settings.memory;
  resources.memory = resources.host_memory;
}

void with_placement(Team& team, const Settings& settings, bool job_uses_gpu,
                    const std::function<void(const Placement&)>& work) {
  Placement placement;
  team.together([&] {
    place(team, settings, job_uses_gpu, placement);
    work(placement);
  });
}

}  // namespace shardrun

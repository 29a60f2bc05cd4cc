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
constexpr double kShareOfFreeCardMemory = 0.9;

/// What one rank can see.
struct Seat {
  Host host;
  std::vector<std::string> uuids;
  /// Why it has no usable card.
  std::string problem;
  /// For each card, what NCCL tells it apart by: the host or `NCCL_HOSTID`, and the PCI address.
  std::vector<std::string> nccl_ids;
};

std::vector<Card> usable_cards(std::string& problem) {
  std::vector<Card> cards;
  try {
    cards = gpu_module().cards();
    problem = cards.empty() ? "no GPU is visible" : cards.front().problem;
  } catch (const Error& error) {
    problem = error.what();
  }
  std::erase_if(cards, [](const Card& card) { return !card.problem.empty(); });
  return cards;
}

std::vector<Seat> exchange_seats(Team& team, const Seat& own) {
  if (team.size() == 1) return {own};
  const auto packed = nlohmann::json::to_cbor(
      nlohmann::json::array({own.host.name, own.host.cores, own.uuids, own.problem, own.nccl_ids}));
  std::vector<Seat> seats;
  for (const auto& text : team.all_gather({packed.begin(), packed.end()})) {
    const auto fields = nlohmann::json::from_cbor(text);
    seats.push_back({{fields[0], fields[1]}, fields[2], fields[3], fields[4]});
  }
  return seats;
}

/// For each rank, its place in its own list of cards: the first of those with the fewest takers.
std::vector<std::size_t> deal_cards(const std::vector<Seat>& seats) {
  std::map<std::string, int> takers;
  std::vector<std::size_t> dealt;
  for (const Seat& seat : seats) {
    const auto card = std::min_element(
        seat.uuids.begin(), seat.uuids.end(),
        [&](const std::string& a, const std::string& b) { return takers[a] < takers[b]; });
    ++takers[*card];
    dealt.push_back(card - seat.uuids.begin());
  }
  return dealt;
}

Index least_on_any_rank(Team& team, double bytes) {
  return static_cast<Index>(team.min(bytes));
}

void open_card(Team& team, const Settings& settings, const std::vector<Seat>& seats,
               const std::vector<Card>& cards, Placement& placement) {
  const auto dealt = deal_cards(seats);
  const Card& card = cards[dealt[team.rank()]];
  std::set<std::string> nccl_cards;
  int sharers = 0;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    nccl_cards.insert(seats[rank].nccl_ids[dealt[rank]]);
    sharers += seats[rank].uuids[dealt[rank]] == card.uuid ? 1 : 0;
  }
  placement.gpu = gpu_module().open(card, team, placement.resources.threads);
  placement.card = card;
  placement.shares_card = sharers > 1;
  placement.device = card.name + " " + card.uuid;
  placement.backend_reason = "every rank has a GPU";
  if (nccl_cards.size() < seats.size()) {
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
  team.barrier();  // Sharers of a card must all have taken their contexts' memory.
  const Index free = least_on_any_rank(
      team, kShareOfFreeCardMemory * static_cast<double>(placement.gpu->free_bytes()) / sharers);
  placement.resources.gpu = placement.gpu.get();
  placement.resources.memory = settings.memory > 0 ? std::min(settings.memory, free) : free;
}

}  // namespace

void place(Team& team, const Settings& settings, bool job_uses_gpu, Placement& placement) {
  Seat own{Host::inspect(), {}, {}, {}};
  const bool wants_gpu = job_uses_gpu && settings.backend != Backend::Cpu;
  const auto cards = wants_gpu ? usable_cards(own.problem) : std::vector<Card>();
  const char* nccl_host = std::getenv("NCCL_HOSTID");
  for (const Card& card : cards) {
    own.uuids.push_back(card.uuid);
    own.nccl_ids.push_back((nccl_host != nullptr ? nccl_host : own.host.name) + " " + card.bus_id);
  }
  const auto seats = exchange_seats(team, own);

  std::vector<Host> neighbours;
  for (const Seat& seat : seats) {
    if (seat.host.name == own.host.name) neighbours.push_back(seat.host);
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

  const auto without =
      std::find_if(seats.begin(), seats.end(), [](const Seat& seat) { return seat.uuids.empty(); });
  if (without == seats.end()) return open_card(team, settings, seats, cards, placement);
  if (!wants_gpu) {
    placement.backend_reason = job_uses_gpu ? "as requested" : kHostJobReason;
  } else if (team.size() == 1) {
    placement.backend_reason = without->problem;
  } else {
    placement.backend_reason = fmt::format("{} for rank {} on {}", without->problem,
                                           without - seats.begin(), without->host.name);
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

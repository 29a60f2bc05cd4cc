#include "runtime/checkpoint.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "io/shared_files.hpp"
#include "io/text.hpp"
#include "runtime/fingerprint.hpp"

namespace shardrun {
namespace {

namespace fs = std::filesystem;

/// Every file of a checkpoint starts so, and no other file is touched.
constexpr std::string_view kFilePrefix = "shardrun-checkpoint";
constexpr std::string_view kStatePrefix = "state ";
constexpr std::string_view kLogPrefix = "log ";
/// The record's number is the type, and its data the shape.
constexpr std::string_view kDeclarePrefix = "declare ";
/// It holds the job's method, and then a zero.
constexpr const char* kFinishedState = "finished";

/// What the ranks agree to do next. Each rank proposes one, and the largest is taken.
constexpr double kSave = 1;
constexpr double kStop = 2;
constexpr double kLeave = 3;

std::string file_name(std::string_view suffix) {
  return fmt::format("{}{}", kFilePrefix, suffix);
}

std::string log_name(Index attempt, std::size_t rank) {
  return file_name(fmt::format("-{}-{}.log", attempt, rank));
}

}  // namespace

Checkpoint::Checkpoint(Context& context, const Settings& settings, std::string fingerprint)
    : context_(context), settings_(settings), fingerprint_(std::move(fingerprint)) {
  Team& team = context.team();
  if (team.is_root()) lock_folder();
  require_shared();
  if (team.is_root() && has_checkpoint(settings.checkpoint)) restore();
  share_state();
  const auto& method = context.state<char>(kFinishedState);
  was_finished_ = !method.empty();
  if (was_finished_) context.report().method = method.data();
  attempt_ = static_cast<Index>(team.max(static_cast<double>(attempt_)));
  was_resumed_ = attempt_ > 0;
  if (!was_resumed_) save();
}

void Checkpoint::lock_folder() {
  std::error_code error;
  fs::create_directories(settings_.checkpoint, error);
  if (error || access(settings_.checkpoint.c_str(), W_OK) != 0) {
    refuse("cannot write in --checkpoint {}; choose another folder", settings_.checkpoint);
  }
  lock_.emplace(File::for_writing(path(file_name(".lock"))));
  if (try_lock(*lock_) == Lock::HeldElsewhere) {
    refuse("another run is using --checkpoint {}; wait for it, or choose another folder",
           settings_.checkpoint);
  }
}

/// A host's own disk may have a folder of the same name, so the others must read the root's token.
void Checkpoint::require_shared() {
  Team& team = context_.team();
  if (team.size() == 1) return;
  std::string token = fmt::format("{:010}\n", std::random_device()());
  if (team.is_root()) {
    lock_->write(0, std::as_bytes(std::span(token)));
    fsync(lock_->descriptor());
  }
  team.broadcast(token);
  std::string seen;
  std::getline(std::ifstream(path(file_name(".lock"))), seen);
  if (seen + '\n' != token) {
    refuse("rank {} on {} does not see the first rank's --checkpoint {}; use a shared file system",
           team.rank(), host_name(), settings_.checkpoint);
  }
}

std::vector<Record> Checkpoint::read(const std::string& name, std::optional<Index> length) {
  const File file = File::for_reading(path(name));
  if (length > file.size())
    refuse("the checkpoint file {} is cut short; remove its folder to start afresh", path(name));
  return read_records(path(name),
                      mappings_.emplace_back(file, length.value_or(file.size())).bytes());
}

void Checkpoint::restore() {
  const auto manifest = read(file_name(""), std::nullopt);
  // The fingerprint comes last, and so shows that nothing is missing.
  if (manifest.empty() || manifest.back().name != "fingerprint") {
    refuse("the checkpoint in {} is cut short; remove that folder to start afresh",
           settings_.checkpoint);
  }
  require_same_run(
      {reinterpret_cast<const char*>(manifest.back().data.data()), manifest.back().data.size()});
  attempt_ = manifest.back().number + 1;
  for (const Record& record : manifest) {
    if (record.name.starts_with(kStatePrefix)) {
      context_.run_state().restore(record.name.substr(kStatePrefix.size()), record.number,
                                   record.data);
    } else if (record.name.starts_with(kLogPrefix)) {
      earlier_logs_.push_back({record.name.substr(kLogPrefix.size()), record.number});
    }
  }
  for (const Log& log : earlier_logs_) {
    for (Record& record : read(log.name, log.length)) {
      if (record.name.starts_with(kOutputPrefix)) {
        context_.write(record.name.substr(std::string_view(kOutputPrefix).size()), record.number,
                       record.data);
        context_.poll();
      } else if (record.name.starts_with(kDeclarePrefix)) {
        const std::span lengths(reinterpret_cast<const Index*>(record.data.data()),
                                record.data.size() / sizeof(Index));
        context_.declare(
            record.name.substr(kDeclarePrefix.size()),
            {static_cast<char>(record.number % 256), static_cast<int>(record.number / 256)},
            Shape(lengths.begin(), lengths.end()));
      } else {
        earlier_records_.push_back(std::move(record));
      }
    }
  }
}

/// By messages, since another host's cache may still show an older manifest.
void Checkpoint::share_state() {
  Team& team = context_.team();
  if (team.size() == 1) return;
  RunState& state = context_.run_state();
  std::vector<Record> entries;
  state.for_each([&](const std::string& name, Index item_bytes, RunState::Bytes bytes) {
    if (team.is_root()) entries.push_back({name, item_bytes, bytes});
  });
  entries.resize(static_cast<std::size_t>(team.max(static_cast<double>(entries.size()))));
  for (Record& entry : entries) {
    std::vector<Index> item_bytes{entry.number};
    const auto bytes =
        std::make_shared<std::vector<std::byte>>(entry.data.begin(), entry.data.end());
    team.broadcast(entry.name);
    team.broadcast(item_bytes);
    team.broadcast(*bytes);
    if (!team.is_root()) state.restore(entry.name, item_bytes.front(), *bytes, bytes);
  }
}

void Checkpoint::require_same_run(std::string_view saved) const {
  for (std::string_view own = fingerprint_; !own.empty() || !saved.empty();) {
    const std::string_view then = take_line(saved);
    const std::string_view now = take_line(own);
    // Release 0.1.0 did not record the options that name files, whose lines come last.
    if (then != now && !(then.empty() && now.starts_with(kPathLine))) {
      refuse(
          "the checkpoint in {} is from other inputs or options ('{}' then, '{}' now); repeat the "
          "first "
          "command, or choose another folder",
          settings_.checkpoint, then, now);
    }
  }
}

void Checkpoint::declare(const std::string& name, DType dtype, const Shape& shape) {
  log({std::string(kDeclarePrefix) + name, dtype.kind + Index{256} * dtype.bytes,
       std::as_bytes(std::span(shape))});
}

void Checkpoint::log(const Record& record) {
  if (!log_) log_.emplace(path(log_name(attempt_, context_.team().rank())));
  log_->append(record);
}

std::vector<std::span<const std::byte>> Checkpoint::logged(const std::string& name) const {
  std::vector<std::span<const std::byte>> found;
  for (const Record& record : earlier_records_) {
    if (record.name == name) found.push_back(record.data);
  }
  return found;
}

void Checkpoint::save() {
  const Index own_length = log_ ? log_->sync() : 0;
  const auto lengths = context_.team().gather<Index>({&own_length, 1});
  if (context_.is_root()) {
    std::vector<Log> logs = earlier_logs_;
    for (std::size_t rank = 0; rank < lengths.size(); ++rank) {
      if (lengths[rank].front() > 0)
        logs.push_back({log_name(attempt_, rank), lengths[rank].front()});
    }
    const std::string draft = path(file_name(".new"));
    RecordWriter manifest(draft);
    context_.save_progress();
    for (const Log& log : logs)
      manifest.append({std::string(kLogPrefix) + log.name, log.length, {}});
    context_.run_state().for_each(
        [&](const std::string& name, Index item_bytes, RunState::Bytes bytes) {
          manifest.append({std::string(kStatePrefix) + name, item_bytes, bytes});
        });
    manifest.append({"fingerprint", attempt_, std::as_bytes(std::span(fingerprint_))});
    manifest.sync();
    fs::rename(draft, path(file_name("")));
    sync_to_disk(settings_.checkpoint);
  }
  context_.team().barrier();
  since_save_ = {};
}

void Checkpoint::pause() {
  const bool is_due = context_.is_root() && since_save_.seconds() >= settings_.checkpoint_every;
  const bool stops = settings_.stop != nullptr && *settings_.stop;
  const double wish = context_.team().max(stops ? kStop : (is_due ? kSave : 0));
  if (wish >= kSave) save();
  if (wish == kStop) throw_stopped(settings_.checkpoint);
}

void Checkpoint::while_finishing(const std::function<void()>& work) {
  const auto goes_on = [&](bool is_done) {
    const bool stops = settings_.stop != nullptr && *settings_.stop;
    const double wish = context_.team().max(is_done ? kLeave : (stops ? kStop : 0));
    if (wish != kStop) return wish != kLeave;
    const std::string& method = context_.report().method;
    context_.state<char>(kFinishedState).assign(method.c_str(), method.c_str() + method.size() + 1);
    if (!was_finished_) save();
    throw_stopped(settings_.checkpoint);
  };
  if (context_.is_root()) {
    context_.set_interruption([&] { goes_on(false); });
    work();
    context_.set_interruption({});
  }
  while (goes_on(context_.is_root())) {
  }
}

bool has_checkpoint(const std::string& folder) {
  std::error_code ignored;
  return fs::exists(fs::path(folder) / kFilePrefix, ignored);
}

void throw_stopped(const std::string& folder) {
  if (!has_checkpoint(folder))
    throw Error(Status::Stopped,
                "stopped before there was any work to save; run the same command again");
  throw Error(
      Status::Stopped,
      fmt::format("stopped, with the work so far in {}; run the same command to resume", folder));
}

void remove_checkpoint(const std::string& folder) {
  std::error_code ignored;
  fs::remove(fs::path(folder) / kFilePrefix,
             ignored);  // First, so that no manifest outlives its logs.
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(kFilePrefix)) fs::remove(entry, ignored);
  }
  rmdir(folder.c_str());
}

}  // namespace shardrun

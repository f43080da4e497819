#include "runtime/engine.h"

#include <algorithm>

#include "base/byte_size.h"
#include "cortado/error.h"

namespace cortado {

struct Engine::Loaded {
  Plan plan;
  BoundPlan bound;
  std::vector<BufferId> inputs, outputs;
  std::unique_ptr<Executable> executable;

  explicit Loaded(Plan planned) : plan(std::move(planned)) {
    for (BufferId id = 0; id < static_cast<BufferId>(plan.program.buffers.size()); ++id) {
      const Storage storage = plan.program.buffers[id].storage;
      if (storage == Storage::kInput && plan.placements[id].bytes > 0) inputs.push_back(id);
      if (storage == Storage::kOutput) outputs.push_back(id);
    }
  }

  std::vector<Upload> uploads(const Inputs& given) const {
    std::vector<Upload> result;
    result.reserve(inputs.size());
    for (const BufferId id : inputs) {
      const Buffer& buffer = plan.program.buffers[id];
      const auto input =
          std::find_if(given.begin(), given.end(), [&](auto& each) { return each.first == buffer.name; });
      CORTADO_ASSERT(input != given.end() && static_cast<int64_t>(input->second.size()) == buffer.bytes());
      result.push_back({bound.addresses[id], input->second});
    }
    return result;
  }
};

Outputs& PendingOutputs::get() {
  if (run_) run_->wait();
  run_.reset();
  return outputs_;
}

Engine::Engine(Backend& backend, JobPlan job, int64_t budget_bytes)
    : backend_(backend), budget_bytes_(budget_bytes), tuned_programs_(job.plans.size()) {
  try {
    allocate_state(job.state);
    grow(staging_, job.staging_bytes);
    grow(arena_, job.arena_bytes);
  } catch (...) {
    release_all();
    throw;
  }
  for (Plan& plan : job.plans) programs_.push_back(std::make_unique<Loaded>(std::move(plan)));
}

Engine::~Engine() { release_all(); }

void Engine::release_all() {
  programs_.clear();
  for (std::byte* block : state_blocks_) backend_.release(block);
  for (const Region& region : {staging_, arena_}) {
    if (region.memory != nullptr) backend_.release(region.memory);
  }
}

void Engine::allocate_state(const std::vector<Buffer>& buffers) {
  std::vector<const Buffer*> fresh;
  int64_t bytes = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.storage != Storage::kState) continue;
    if (has_state(buffer.name)) {
      CORTADO_ASSERT(find_state(buffer.name).bytes == buffer.bytes());
      continue;
    }
    fresh.push_back(&buffer);
    bytes += aligned(buffer.bytes());
  }

  std::byte* next = bytes > 0 ? state_blocks_.emplace_back(backend_.allocate(bytes)) : nullptr;
  state_bytes_ += bytes;
  for (const Buffer* buffer : fresh) {
    state_[buffer->name] = {next, buffer->bytes()};
    next += aligned(buffer->bytes());
    if (buffer->initial) write_state(buffer->name, *buffer->initial);
  }
}

void Engine::grow(Region& region, int64_t bytes) {
  if (bytes <= region.bytes) return;
  // Launches hold addresses in the old region.
  backend_.synchronize();
  for (const auto& program : programs_) {
    if (program) program->executable.reset();
  }
  if (region.memory != nullptr) backend_.release(region.memory);
  region = {};
  region = {backend_.allocate(bytes), bytes};
}

int Engine::add(Program program) {
  allocate_state(program.buffers);
  int64_t limit = 0;
  if (budget_bytes_ > 0) {
    limit = std::max<int64_t>(budget_bytes_ - state_bytes_ - std::max(staging_.bytes, staging_bytes_of(program)), 1);
  }
  Plan plan = plan_program(std::move(program), limit);
  const int64_t total =
      state_bytes_ + std::max(staging_.bytes, plan.staging_bytes) + std::max(arena_.bytes, plan.arena_bytes);
  if (budget_bytes_ > 0 && total > budget_bytes_) {
    throw UserError("a batch of a new shape needs {} of memory, but the budget is {}", format_bytes(total),
                    format_bytes(budget_bytes_))
        .hint("raise --memory_budget, or make the largest inputs smaller");
  }
  grow(staging_, plan.staging_bytes);
  grow(arena_, plan.arena_bytes);
  programs_.push_back(std::make_unique<Loaded>(std::move(plan)));
  return static_cast<int>(programs_.size()) - 1;
}

void Engine::remove(int program) { programs_.at(program).reset(); }

const Plan& Engine::plan(int program) const { return programs_.at(program)->plan; }

Engine::Loaded& Engine::load(int program) {
  CORTADO_ASSERT(programs_.at(program) != nullptr);
  Loaded& loaded = *programs_[program];
  if (loaded.executable) return loaded;

  loaded.bound = {&loaded.plan, {}, arena_.memory, staging_.memory};
  const std::vector<Buffer>& buffers = loaded.plan.program.buffers;
  for (size_t id = 0; id < buffers.size(); ++id) {
    loaded.bound.addresses.push_back(buffers[id].in_arena() ? arena_.memory + loaded.plan.placements[id].offset
                                                            : find_state(buffers[id].name).memory);
  }
  loaded.executable = backend_.load(loaded.bound, static_cast<size_t>(program) < tuned_programs_);
  return loaded;
}

void Engine::prepare(int program) { load(program); }

PendingOutputs Engine::run(int program, const Inputs& inputs) {
  Loaded& loaded = load(program);
  PendingOutputs pending;
  std::vector<Download> downloads;
  downloads.reserve(loaded.outputs.size());
  for (const BufferId id : loaded.outputs) {
    const Buffer& buffer = loaded.plan.program.buffers[id];
    std::vector<float>& values = pending.outputs_[buffer.name];
    values.resize(buffer.count);
    if (buffer.count > 0) downloads.push_back({loaded.bound.addresses[id], std::as_writable_bytes(std::span(values))});
  }
  pending.run_ = loaded.executable->start(loaded.uploads(inputs), downloads);
  return pending;
}

std::vector<OpTiming> Engine::profile(int program, const Inputs& inputs, int repeats) {
  Loaded& loaded = load(program);
  return loaded.executable->profile(loaded.uploads(inputs), repeats);
}

const Engine::Region& Engine::find_state(const std::string& key) const {
  const auto found = state_.find(key);
  CORTADO_ASSERT(found != state_.end());
  return found->second;
}

std::vector<std::string> Engine::state_keys(const std::string& prefix) const {
  std::vector<std::string> keys;
  for (const auto& named : state_) {
    if (named.first.starts_with(prefix)) keys.push_back(named.first);
  }
  std::sort(keys.begin(), keys.end());
  return keys;
}

void Engine::add_state(const std::string& key, int64_t count) {
  Buffer buffer;
  buffer.name = key;
  buffer.storage = Storage::kState;
  buffer.dtype = DType::kF32;
  buffer.count = count;
  allocate_state({buffer});
}

std::vector<float> Engine::read_state(const std::string& key, int64_t most) {
  const Region& region = find_state(key);
  std::vector<float> values(std::min(region.bytes / size_of(DType::kF32), most));
  if (!values.empty()) backend_.download(region.memory, std::as_writable_bytes(std::span(values)));
  return values;
}

void Engine::write_state(const std::string& key, std::span<const float> values) {
  write_state_bytes(key, std::as_bytes(values));
}

void Engine::write_state_bytes(const std::string& key, std::span<const std::byte> bytes) {
  const Region& region = find_state(key);
  CORTADO_ASSERT(static_cast<int64_t>(bytes.size()) == region.bytes);
  if (!bytes.empty()) backend_.upload(region.memory, bytes);
}

}  // namespace cortado

#include "runtime/engine.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/byte_size.h"
#include "cortado/error.h"
#include "runtime/loaded_program.h"

namespace cortado {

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
    for (const Plan& plan : job.plans) reserve_resizable_state(plan.program);
  } catch (...) {
    release_all();
    throw;
  }
  for (Plan& plan : job.plans) {
    const int caller = plan.program.is_tail ? static_cast<int>(programs_.size()) - 1 : -1;
    const int depth = caller < 0 ? 0 : programs_[caller]->depth + 1;
    programs_.push_back(std::make_unique<LoadedProgram>(std::move(plan), caller, depth));
  }
}

Engine::~Engine() { release_all(); }

void Engine::release(std::byte* memory) {
  if (memory != nullptr && lent_.erase(memory) == 0) backend_.release(memory);
}

void Engine::release_all() {
  programs_.clear();
  for (std::byte* block : state_blocks_) backend_.release(block);
  std::vector<Region> regions = {staging_, arena_};
  for (const auto& entry : resizable_state_) regions.push_back(entry.second);
  for (const auto& entry : spare_arenas_) regions.push_back(entry.second);
  for (const Region& region : regions) release(region.memory);
}

int64_t Engine::allocated_bytes() const {
  int64_t bytes = state_bytes_ + staging_.bytes + arena_.bytes;
  for (const auto& entry : resizable_state_) bytes += entry.second.bytes;
  for (const auto& entry : spare_arenas_) bytes += entry.second.bytes;
  return bytes;
}

void Engine::allocate_state(const std::vector<Buffer>& buffers) {
  std::vector<const Buffer*> fresh;
  int64_t bytes = 0;
  for (const Buffer& buffer : buffers) {
    if (!buffer.is_job_state() || buffer.resizable) continue;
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

std::byte* Engine::reserve_state(const std::string& key, int64_t count) {
  Region& region = resizable_state_[key];
  const int64_t bytes = aligned(count * size_of(DType::kF32));
  if (bytes <= region.bytes) return region.memory;
  if (const int64_t total = allocated_bytes() + bytes - region.bytes; budget_bytes_ > 0 && total > budget_bytes_) {
    throw UserError("keeping these blobs needs at least {} of memory, but the budget is {}", format_bytes(total),
                    format_bytes(budget_bytes_))
        .hint("raise the budget, or keep fewer blobs");
  }
  grow(region, bytes);
  return region.memory;
}

std::shared_ptr<std::byte> Engine::lend_state(const std::string& key, int64_t count) {
  if (has_state(key)) return {find_state(key).memory, [](std::byte*) {}};
  std::byte* memory = reserve_state(key, count);
  return lent_.try_emplace(memory, memory, [this](std::byte* own) { backend_.release(own); }).first->second;
}

void Engine::reserve_resizable_state(const Program& program) {
  for (const Buffer& buffer : program.buffers) {
    if (buffer.storage == Storage::kState && buffer.resizable) reserve_state(buffer.name, buffer.count);
  }
}

void Engine::grow(Region& region, int64_t bytes) {
  if (bytes <= region.bytes) return;
  // Launches hold addresses in the old region. Every Program is bound to the staging region and the arena, if only to
  // their null addresses.
  if (region.memory != nullptr || &region == &staging_ || &region == &arena_) {
    backend_.synchronize();
    for (const auto& program : programs_) {
      if (program) program->unload();
    }
  }
  release(region.memory);
  region = {};
  region = {backend_.allocate(bytes), bytes};
}

void Engine::expect_no_open_call() const {
  if (waiting_program_ < 0) return;
  throw UserError("a net cannot run from within a host layer of the same job")
      .hint("load the inner net apart from this one");
}

int Engine::add(Program program, int caller) {
  CORTADO_ASSERT(program.is_tail == (caller >= 0));
  if (caller < 0) expect_no_open_call();
  allocate_state(program.buffers);
  reserve_resizable_state(program);
  const int depth = caller < 0 ? 0 : programs_.at(caller)->depth + 1;
  Region& arena = caller < 0 ? arena_ : spare_arenas_[depth];
  const int64_t room = caller < 0 ? 0 : room_in_call(caller).bytes;
  const int64_t staging_bytes = std::max(staging_.bytes, staging_bytes_of(program));
  const int64_t beside_arena = allocated_bytes() - staging_.bytes + staging_bytes - arena.bytes;

  const int64_t limit = budget_bytes_ > 0 ? std::max<int64_t>({budget_bytes_ - beside_arena, room, 1}) : 0;
  Plan plan = plan_program(std::move(program), limit);
  const int64_t arena_bytes = plan.arena_bytes <= room ? arena.bytes : std::max(arena.bytes, plan.arena_bytes);
  if (budget_bytes_ > 0 && beside_arena + arena_bytes > budget_bytes_) {
    throw UserError("a batch of a new shape needs {} of memory, but the budget is {}",
                    format_bytes(beside_arena + arena_bytes), format_bytes(budget_bytes_))
        .hint("raise --memory_budget, or make the largest inputs smaller");
  }
  grow(staging_, staging_bytes);
  grow(arena, arena_bytes);
  programs_.push_back(std::make_unique<LoadedProgram>(std::move(plan), caller, depth));
  return static_cast<int>(programs_.size()) - 1;
}

void Engine::remove(int program) { programs_.at(program).reset(); }

const Plan& Engine::plan(int program) const { return programs_.at(program)->plan; }

// The workspace of the call, or the part of the arena that lies beyond the caller's plan.
Engine::Region Engine::room_in_call(int caller) {
  const LoadedProgram& loaded = bind(caller);
  const std::span<std::byte> workspace = loaded.bound.scratch(loaded.call);
  const int64_t beyond = loaded.arena_room - loaded.plan.arena_bytes;
  if (beyond > std::ssize(workspace)) return {loaded.bound.arena + loaded.plan.arena_bytes, beyond};
  return {workspace.data(), std::ssize(workspace)};
}

// The arenas of waiting Programs never move, so one that is unloaded in its call gets the same addresses again.
LoadedProgram& Engine::bind(int program) {
  CORTADO_ASSERT(programs_.at(program) != nullptr);
  LoadedProgram& loaded = *programs_[program];
  if (loaded.is_bound()) return loaded;

  reserve_resizable_state(loaded.plan.program);  // in case that it failed to grow
  Region arena = loaded.caller < 0 ? arena_ : room_in_call(loaded.caller);
  if (arena.bytes < loaded.plan.arena_bytes) {
    grow(spare_arenas_[loaded.depth], loaded.plan.arena_bytes);
    arena = spare_arenas_[loaded.depth];
  }
  BoundPlan bound{&loaded.plan, {}, arena.memory, staging_.memory};
  const std::vector<Buffer>& buffers = loaded.plan.program.buffers;
  for (size_t id = 0; id < buffers.size(); ++id) {
    const Buffer& buffer = buffers[id];
    if (buffer.in_arena()) {
      bound.addresses.push_back(arena.memory + loaded.plan.placements[id].offset);
    } else if (buffer.call_operand >= 0) {
      const LoadedProgram& caller = bind(loaded.caller);
      bound.addresses.push_back(caller.bound.address(caller.call_operand(buffer.call_operand)));
    } else {
      bound.addresses.push_back((buffer.resizable ? resizable_state_.at(buffer.name) : find_state(buffer.name)).memory);
    }
  }
  loaded.bound = std::move(bound);
  loaded.arena_room = arena.bytes;
  return loaded;
}

LoadedProgram& Engine::load(int program) {
  LoadedProgram& loaded = bind(program);
  // Timing overwrites the arena, which a waiting Program still needs. The backend remembers what it chose earlier.
  const bool tune = static_cast<size_t>(program) < tuned_programs_ && waiting_program_ < 0;
  if (loaded.stretches.empty()) loaded.load(backend_, tune);
  return loaded;
}

void Engine::prepare(int program) { load(program); }

// Returns with the Program loaded, even if the call has made the memory grow.
void Engine::make_call(int program, const CallHandler& call) {
  CORTADO_ASSERT(call != nullptr);
  const int outer = std::exchange(waiting_program_, program);
  try {
    call();
    load(program);
  } catch (...) {
    waiting_program_ = outer;
    throw;
  }
  waiting_program_ = outer;
}

PendingOutputs Engine::run(int program, const Inputs& inputs, const CallHandler& call) {
  if (programs_.at(program)->caller < 0) expect_no_open_call();
  LoadedProgram& loaded = load(program);
  CORTADO_ASSERT(loaded.caller == waiting_program_);
  std::vector<Upload> uploads = loaded.uploads(inputs);
  if (loaded.call >= 0) {
    loaded.stretches.front()->executable->start(uploads, {});
    uploads.clear();
    make_call(program, call);
  }
  PendingOutputs pending;
  pending.run_ = loaded.stretches.back()->executable->start(uploads, loaded.downloads(pending.outputs_));
  return pending;
}

std::vector<OpTiming> Engine::profile(int program, const Inputs& inputs, int repeats, const CallHandler& call) {
  LoadedProgram& loaded = load(program);
  CORTADO_ASSERT(loaded.caller == waiting_program_);
  if (loaded.call < 0) return loaded.stretches.front()->executable->profile(loaded.uploads(inputs), repeats);

  // The ops after the call overwrite their own inputs, so they cannot be repeated alone. The whole Program is.
  std::vector<OpTiming> means(loaded.plan.program.ops.size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    std::vector<OpTiming> once = loaded.stretches.front()->executable->profile(loaded.uploads(inputs), 1);
    once.emplace_back();
    make_call(program, call);
    std::ranges::move(loaded.stretches.back()->executable->profile({}, 1), std::back_inserter(once));
    for (size_t at = 0; at < means.size(); ++at) {
      means[at] = {means[at].milliseconds + once[at].milliseconds / repeats, once[at].kernel};
    }
  }
  return means;
}

void Engine::read_call_input(int program, size_t input, std::span<float> values) {
  const LoadedProgram& loaded = bind(program);
  const View& view = loaded.call_operand(input);
  CORTADO_ASSERT(program == waiting_program_ && view.shape.count() == std::ssize(values));
  backend_.download(loaded.bound.address(view), std::as_writable_bytes(values));
}

void Engine::write_call_output(int program, size_t output, std::span<const float> values) {
  const LoadedProgram& loaded = bind(program);
  const View& view = loaded.plan.program.ops[loaded.call].outputs.at(output);
  CORTADO_ASSERT(program == waiting_program_ && view.shape.count() == std::ssize(values));
  backend_.upload(loaded.bound.address(view), std::as_bytes(values));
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

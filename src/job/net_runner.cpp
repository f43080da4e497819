#include "job/net_runner.h"

#include <algorithm>
#include <climits>

#include "ir/builder.h"
#include "job/own_effects.h"
#include "job/recipes.h"
#include "layers/builtin.h"
#include "layers/row_lists.h"
#include "memory/tails.h"
#include "net/host_call.h"
#include "net/layer_shapes.h"

namespace cortado {
namespace {

constexpr size_t kMaxCachedPrograms = 64;

void give_back_batch(const Feeder& feeder, Feed& feed) {
  if (feeder.kind != Feeder::Kind::kSource || feeder.names.empty() || !feed.inputs.contains(feeder.names[0])) return;
  Batch batch;
  batch.reserve(feeder.names.size());
  for (const std::string& name : feeder.names) batch.push_back(std::move(feed.inputs.at(name)));
  feeder.source->recycle(std::move(batch));
}

}  // namespace

void PendingPass::finish() {
  const Outputs& outputs = outputs_.get();
  const OutputReader read = [&](const std::string& name) { return std::span<const float>(outputs.at(name)); };
  net_->verify(compiled_->checks, read);
  net_->deliver(compiled_->sinks, read);
}

Outputs& PendingPass::trimmed_outputs() {
  Outputs& outputs = outputs_.get();
  if (std::exchange(is_trimmed_, true)) return outputs;
  for (int blob = 0; blob < std::ssize(net_->blobs()); ++blob) {
    const int axis = net_->blobs()[blob].padded_axis;
    const auto found = axis < 0 ? outputs.end() : outputs.find(blob_output(blob));
    const Shape& shape = compiled_->blob_shapes[blob];
    if (found == outputs.end() || std::ssize(found->second) != shape.count()) continue;
    trimmed_shapes_[blob] = without_idle_rows(shape, axis, found->second);
    found->second.resize(trimmed_shapes_[blob].count());
  }
  return outputs;
}

const std::vector<float>& PendingPass::output(const std::string& name) { return trimmed_outputs().at(name); }

Shape PendingPass::blob_shape(int blob) {
  if (net_->blobs()[blob].padded_axis >= 0) trimmed_outputs();
  const auto found = trimmed_shapes_.find(blob);
  return found != trimmed_shapes_.end() ? found->second : compiled_->blob_shapes[blob];
}

NetRunner::NetRunner(std::shared_ptr<const Net> net, const Target& target) : net_(std::move(net)), target_(target) {}

int NetRunner::add_pass(const std::string& name, PassRecipe recipe) {
  kinds_.push_back({name, std::move(recipe)});
  return static_cast<int>(kinds_.size()) - 1;
}

Program NetRunner::trace(CompiledPass& pass, const CompiledPass* caller) const {
  const Kind& kind = kinds_[pass.kind];
  std::string name = net_->options().name + "/" + kind.name;
  if (caller != nullptr) {
    name += "/from " + net_->layers()[caller->call->layer].name;
    pass.checks = caller->checks;
    pass.sinks = caller->sinks;
    pass.effects = caller->effects;
  }
  Builder builder(name, target_);
  const Trace traced = kind.recipe(*net_, builder, pass.specs);
  pass.checks.insert(pass.checks.end(), traced.checks.begin(), traced.checks.end());
  pass.sinks.insert(pass.sinks.end(), traced.sinks.begin(), traced.sinks.end());
  for (const Value blob : traced.blobs) pass.blob_shapes.push_back(blob ? blob.shape() : Shape{});
  pass.call = traced.call;

  Program program = std::move(builder).finish();
  program.is_tail = caller != nullptr;
  if (program.is_tail || pass.call) keep_own_effects(program, pass.effects);
  return program;
}

// The tails are traced for the shapes that the host's layers gave at set-up.
void NetRunner::trace_with_tails(int kind, FeedSpecs specs, std::vector<Program>& programs) {
  const bool is_set_up_batch = specs == net_->feed_specs();
  const CompiledPass* caller = nullptr;
  do {
    const auto pass = std::make_shared<CompiledPass>(CompiledPass{.kind = kind, .specs = specs});
    try {
      programs.push_back(trace(*pass, caller));
    } catch (const UserError&) {
      // The shapes of set-up may not suit a larger batch. The tail for such a batch is planned when the batch comes.
      if (caller == nullptr || is_set_up_batch) throw;
      return;
    }
    cache_.push_back({.pass = pass, .planned = true});
    caller = pass.get();
    specs.tail_of = pass->call;
  } while (specs.tail_of);
}

std::vector<Program> NetRunner::trace_programs() {
  CORTADO_ASSERT(engine_ == nullptr);
  cache_.clear();
  std::vector<Program> programs;
  // The largest batch may never come, so the first one's shapes, which are the usual ones, are planned and tuned too.
  std::vector<FeedSpecs> shapes = {net_->largest_feed_specs()};
  if (net_->feed_specs() != shapes[0]) shapes.push_back(net_->feed_specs());
  for (const FeedSpecs& specs : shapes) {
    for (int kind = 0; kind < static_cast<int>(kinds_.size()); ++kind) trace_with_tails(kind, specs, programs);
  }
  return programs;
}

int NetRunner::attach(Engine& engine, int first_program) {
  engine_ = &engine;
  for (CacheEntry& entry : cache_) entry.pass->program = first_program++;
  upload_constants();
  for (const NetLayer& layer : net_->layers()) {
    if (auto* user = dynamic_cast<FileUser*>(layer.layer.get())) in_layer(layer, [&] { user->open_files(); });
  }
  return first_program;
}

void NetRunner::upload_constants() {
  for (const Feeder& feeder : net_->feeders()) {
    if (feeder.kind != Feeder::Kind::kConstant) continue;
    const Batch batch = feeder.source->next();
    for (size_t i = 0; i < batch.size(); ++i) {
      if (engine_->has_state(feeder.names[i])) engine_->write_state_bytes(feeder.names[i], batch[i].bytes);
    }
  }
}

void NetRunner::evict(const CompiledPass& pass) {
  const auto is_its_tail = [&](const CacheEntry& entry) { return pass.call && entry.pass->specs.tail_of == pass.call; };
  for (auto tail = std::ranges::find_if(cache_, is_its_tail); tail != cache_.end();
       tail = std::ranges::find_if(cache_, is_its_tail)) {
    evict(*tail->pass);
  }
  engine_->remove(pass.program);
  cache_.erase(std::ranges::find_if(cache_, [&](const CacheEntry& entry) { return entry.pass.get() == &pass; }));
}

void NetRunner::make_room_in_cache() {
  if (cache_.size() < kMaxCachedPrograms) return;
  const auto stalest = std::min_element(cache_.begin(), cache_.end(), [](const CacheEntry& a, const CacheEntry& b) {
    return std::pair(a.planned, a.last_use) < std::pair(b.planned, b.last_use);
  });
  // A Program of the present pass is never evicted, since it may be waiting in its call.
  if (!stalest->planned && stalest->last_use < starts_) evict(*stalest->pass);
}

// The most that the job's plan holds for a tail of the same call.
int64_t NetRunner::planned_tail_bytes(const CompiledPass& pass) const {
  int64_t bytes = 0;
  for (const CacheEntry& entry : cache_) {
    const HostCall* call = entry.pass->specs.tail_of.get();
    if (!entry.planned || entry.pass->kind != pass.kind || call == nullptr || call->layer != pass.call->layer) continue;
    bytes = std::max(bytes, engine_->plan(entry.pass->program).arena_bytes);
  }
  return bytes;
}

std::shared_ptr<const CompiledPass> NetRunner::compiled(int kind, const FeedSpecs& specs, const CompiledPass* caller) {
  CORTADO_ASSERT(engine_ != nullptr);
  if (caller == nullptr) {
    engine_->expect_no_open_call();
    ++starts_;
  }
  for (CacheEntry& entry : cache_) {
    if (entry.pass->kind != kind || entry.pass->specs.tail_of != specs.tail_of || entry.pass->specs != specs) continue;
    entry.last_use = starts_;
    return entry.pass;
  }
  make_room_in_cache();
  const auto pass = std::make_shared<CompiledPass>(CompiledPass{.kind = kind, .specs = specs});
  Program program = trace(*pass, caller);
  // Under a budget, the Program would otherwise take all that is left.
  if (pass->call) reserve_for_tail(program, planned_tail_bytes(*pass));
  pass->program = engine_->add(std::move(program), caller != nullptr ? caller->program : -1);
  cache_.push_back({.pass = pass, .last_use = starts_});
  return pass;
}

Batch NetRunner::next_batch(int feeder) {
  const Feeder& from = net_->feeders()[feeder];
  if (from.kind == Feeder::Kind::kSource) return from.source->next();
  if (from.kind != Feeder::Kind::kHost) return {};
  return host_feed_ ? host_feed_(feeder) : Batch(from.specs.begin(), from.specs.end());
}

Feed NetRunner::next_feed() {
  Feed feed{.specs = net_->feed_specs()};
  refill(feed, 0, INT_MAX);
  return feed;
}

void NetRunner::refill(Feed& feed, int first, int last, const std::set<int>& skipped_feeders) {
  const auto is_in_range = [&](int layer) { return first <= layer && layer <= last; };
  std::vector<Batch> batches(net_->feeders().size());
  for (int feeder = 0; feeder < std::ssize(batches); ++feeder) {
    if (is_in_range(net_->feeders()[feeder].layer) && !skipped_feeders.contains(feeder)) {
      batches[feeder] = next_batch(feeder);
    }
  }
  FeedSpecs specs = net_->specs_of(batches);
  for (size_t feeder = 0; feeder < batches.size(); ++feeder) {
    if (!batches[feeder].empty()) feed.specs[feeder] = std::move(specs[feeder]);
  }
  feed.pass = passes_++;
  for (const Feeder& feeder : net_->feeders()) {
    if (is_in_range(feeder.layer)) give_back_batch(feeder, feed);
  }
  for (auto& [name, tensor] : net_->inputs(std::move(batches), feed.pass)) feed.inputs[name] = std::move(tensor);
  std::erase_if(*feed.host_results, [&](const auto& entry) { return is_in_range(entry.first); });
}

void NetRunner::recycle(Feed feed) {
  for (const Feeder& feeder : net_->feeders()) give_back_batch(feeder, feed);
}

PendingPass NetRunner::start(int kind) {
  Feed feed = next_feed();
  PendingPass pass = start(kind, feed);
  recycle(std::move(feed));
  return pass;
}

const Plan& NetRunner::plan(int kind, const FeedSpecs& specs) { return engine_->plan(compiled(kind, specs)->program); }

NetRunner::Cursor NetRunner::cursor() const {
  Cursor cursor{.passes = passes_};
  for (const Feeder& feeder : net_->feeders()) {
    cursor.positions.push_back(feeder.kind == Feeder::Kind::kSource ? feeder.source->position() : 0);
  }
  return cursor;
}

void NetRunner::seek(const Cursor& cursor) {
  passes_ = cursor.passes;
  for (size_t i = 0; i < net_->feeders().size(); ++i) {
    const Feeder& feeder = net_->feeders()[i];
    if (feeder.kind == Feeder::Kind::kSource) feeder.source->seek(cursor.positions.at(i));
  }
}

}  // namespace cortado

#include "job/net_runner.h"

#include <algorithm>

#include "ir/builder.h"

namespace cortado {
namespace {

constexpr size_t kMaxCachedPrograms = 64;
constexpr const char* kSelectorOutput = "runner/selector";

Inputs inputs_of(const Feed& feed, const Inputs& more) {
  Inputs inputs;
  inputs.reserve(feed.inputs.size() + more.size());
  for (const auto& [name, tensor] : feed.inputs) inputs.emplace_back(name, tensor.bytes);
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

}  // namespace

void PendingPass::finish() {
  const Outputs& outputs = outputs_.get();
  const OutputReader read = [&](const std::string& name) { return std::span<const float>(outputs.at(name)); };
  net_->verify(compiled_->checks, read);
  net_->deliver(compiled_->sinks, read);
}

const std::vector<float>& PendingPass::output(const std::string& name) { return outputs_.get().at(name); }

NetRunner::NetRunner(std::unique_ptr<Net> net, const Target& target) : net_(std::move(net)), target_(target) {}

int NetRunner::add_pass(const std::string& name, PassRecipe recipe) {
  kinds_.push_back({name, std::move(recipe)});
  return static_cast<int>(kinds_.size()) - 1;
}

Program NetRunner::trace(CacheEntry& entry) const {
  const Kind& kind = kinds_[entry.kind];
  Builder builder(net_->options().name + "/" + kind.name, target_);
  Trace traced = kind.recipe(*net_, builder, entry.specs);
  entry.pass = std::make_shared<CompiledPass>();
  entry.pass->checks = std::move(traced.checks);
  entry.pass->sinks = std::move(traced.sinks);
  for (const Value blob : traced.blobs) entry.pass->blob_shapes.push_back(blob ? blob.shape() : Shape{});
  return std::move(builder).finish();
}

std::vector<Program> NetRunner::trace_programs() {
  CORTADO_ASSERT(engine_ == nullptr);
  cache_.clear();
  std::vector<Program> programs;
  // The largest batch may never come, so the first one's shapes, which are the usual ones, are planned and tuned too.
  std::vector<FeedSpecs> shapes = {net_->largest_feed_specs()};
  if (net_->feed_specs() != shapes[0]) shapes.push_back(net_->feed_specs());
  for (const FeedSpecs& specs : shapes) {
    for (int kind = 0; kind < static_cast<int>(kinds_.size()); ++kind) {
      cache_.push_back({.kind = kind, .specs = specs, .planned = true});
      programs.push_back(trace(cache_.back()));
    }
  }
  return programs;
}

int NetRunner::attach(Engine& engine, int first_program) {
  engine_ = &engine;
  for (CacheEntry& entry : cache_) entry.pass->program = first_program++;
  upload_constants();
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

void NetRunner::make_room_in_cache() {
  if (cache_.size() < kMaxCachedPrograms) return;
  const auto stalest = std::min_element(cache_.begin(), cache_.end(), [](const CacheEntry& a, const CacheEntry& b) {
    return std::pair(a.planned, a.last_use) < std::pair(b.planned, b.last_use);
  });
  engine_->remove(stalest->pass->program);
  cache_.erase(stalest);
}

std::shared_ptr<const CompiledPass> NetRunner::compiled(int kind, const FeedSpecs& specs) {
  CORTADO_ASSERT(engine_ != nullptr);
  for (CacheEntry& entry : cache_) {
    if (entry.kind != kind || entry.specs != specs) continue;
    entry.last_use = ++uses_;
    return entry.pass;
  }
  make_room_in_cache();
  CacheEntry entry{.kind = kind, .specs = specs, .last_use = ++uses_};
  Program program = trace(entry);
  entry.pass->program = engine_->add(std::move(program));
  cache_.push_back(std::move(entry));
  return cache_.back().pass;
}

// A Filter's shape depends on values, so the layers before it run once more, first.
Batch NetRunner::select_rows(int feeder, const std::vector<Batch>& earlier) {
  if (!selector_kinds_.contains(feeder)) {
    selector_kinds_[feeder] = add_pass("selector", [feeder](const Net& net, Builder& builder, const FeedSpecs& specs) {
      builder.output(kSelectorOutput, net.trace_selector(builder, specs, feeder));
      return Trace{};
    });
  }
  PendingPass pass = start(selector_kinds_[feeder], {net_->specs_of(earlier), net_->inputs(earlier, passes_)});
  return net_->select_rows(feeder, pass.output(kSelectorOutput));
}

Batch NetRunner::next_batch(int feeder, const std::vector<Batch>& earlier) {
  const Feeder& from = net_->feeders()[feeder];
  switch (from.kind) {
    case Feeder::Kind::kSource:
      return from.source->next();
    case Feeder::Kind::kSelection:
      return select_rows(feeder, earlier);
    case Feeder::Kind::kHost:
      return host_feed_ ? host_feed_(feeder) : Batch(from.specs.begin(), from.specs.end());
    case Feeder::Kind::kConstant:
      break;
  }
  return {};
}

Feed NetRunner::next_feed() {
  std::vector<Batch> batches;
  batches.reserve(net_->feeders().size());
  for (int feeder = 0; feeder < static_cast<int>(net_->feeders().size()); ++feeder) {
    batches.push_back(next_batch(feeder, batches));
  }
  Feed feed{.specs = net_->specs_of(batches)};
  feed.inputs = net_->inputs(std::move(batches), passes_++);
  return feed;
}

PendingPass NetRunner::start(int kind, const Feed& feed, const Inputs& more) {
  std::shared_ptr<const CompiledPass> pass = compiled(kind, feed.specs);
  PendingOutputs outputs = engine_->run(pass->program, inputs_of(feed, more));
  return {*net_, std::move(pass), std::move(outputs)};
}

void NetRunner::recycle(Feed feed) {
  for (const Feeder& feeder : net_->feeders()) {
    if (feeder.kind != Feeder::Kind::kSource) continue;
    Batch batch;
    batch.reserve(feeder.names.size());
    for (const std::string& name : feeder.names) batch.push_back(std::move(feed.inputs.at(name)));
    feeder.source->recycle(std::move(batch));
  }
}

PendingPass NetRunner::start(int kind) {
  Feed feed = next_feed();
  PendingPass pass = start(kind, feed);
  recycle(std::move(feed));
  return pass;
}

const Plan& NetRunner::plan(int kind, const FeedSpecs& specs) { return engine_->plan(compiled(kind, specs)->program); }

std::vector<OpTiming> NetRunner::profile(int kind, const Feed& feed, const Inputs& more, int repeats) {
  return engine_->profile(compiled(kind, feed.specs)->program, inputs_of(feed, more), repeats);
}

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

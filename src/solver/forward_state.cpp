#include "solver/forward_state.h"

#include <array>
#include <map>
#include <utility>

#include "job/recipes.h"

namespace cortado {
namespace {

// Every pass changes the same statistics, so they share a stamp. Which carries it changes depends on its shapes.
constexpr const char* kStatisticsStamp = "backup_stamp";

std::string backup_key(const std::string& key) { return "backup/" + key; }
std::string carry_stamp(const std::string& key) { return "backup_stamp/" + key; }

// The carries that a pass with these shapes changes. Only a trace tells which they are.
std::vector<Carry> carries_for(const Net& net, const Target& target, const FeedSpecs& specs) {
  // A tail does not know whether its step counts, so it stores carries of other shapes as they come.
  if (net.carries().empty() || specs == net.feed_specs() || specs.tail_of) return net.carries();
  Builder trial("carries", target);
  net.trace(trial, specs);
  const Program program = std::move(trial).finish();
  std::vector<Carry> carries;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.storage != Storage::kState) continue;
    for (const Carry& carry : net.carries()) {
      if (buffer.name == carry.key) carries.push_back(carry);
      if (buffer.name.starts_with(carry.key + "/")) carries.push_back({buffer.name, Shape{buffer.count}});
    }
  }
  return carries;
}

}  // namespace

std::vector<std::string> carry_keys(const Net& net, const Engine& engine) {
  std::vector<std::string> keys;
  for (const Carry& carry : net.carries()) {
    if (engine.has_state(carry.key)) keys.push_back(carry.key);
    for (std::string& key : engine.state_keys(carry.key + "/")) keys.push_back(std::move(key));
  }
  return keys;
}

std::vector<std::string> forward_state_keys(const Net& net, const Engine& engine) {
  std::vector<std::string> keys = carry_keys(net, engine);
  for (const Parameter& param : net.params()) {
    if (param.statistic) keys.push_back(param.key);
  }
  return keys;
}

ForwardState::ForwardState(const Net& net, Builder& builder, const FeedSpecs& specs) : net_(net), builder_(builder) {
  for (const Carry& carry : carries_for(net, builder.target(), specs)) {
    changes_.push_back({carry.key, StateRole::kOther, builder.state(carry.key, carry.shape, StateRole::kOther)});
  }
}

void ForwardState::find_changes(const Trace& trace, bool outlives_overflow) {
  for (const auto& changed : changed_statistics(net_, builder_, trace)) {
    changes_.push_back({net_.params()[changed.first].key, StateRole::kWeights, trace.params[changed.first]});
  }
  for (const Change& change : changes_) {
    if (change.role == StateRole::kWeights && !outlives_overflow) continue;
    const Value after = current(change);
    builder_.store(change.key, where(is_finite(trace.loss) * is_finite(after), after, change.before), change.role);
  }
}

void ForwardState::back_up(Value stamp, Value is_alive) {
  std::map<std::string, Value> is_first_pass;  // by the key of the stamp
  for (const Change& change : changes_) {
    const std::string stamp_key = change.role == StateRole::kWeights ? kStatisticsStamp : carry_stamp(change.key);
    Value& is_first = is_first_pass[stamp_key];
    if (!is_first) {
      const Value last = builder_.state(stamp_key, {}, StateRole::kOther);
      is_first = exact(is_alive * not_equal(last, stamp));
      builder_.store(stamp_key, where(is_first, stamp, last), StateRole::kOther);
    }
    const Value backup = builder_.state(backup_key(change.key), change.before.shape(), StateRole::kOther);
    builder_.store(backup_key(change.key), where(is_first, change.before, backup), StateRole::kOther);
  }
}

void ForwardState::commit_if(Value counts) {
  for (const Change& change : changes_) {
    builder_.store(change.key, where(counts, current(change), change.before), change.role);
  }
}

void restore_forward_state(const Net& net, Engine& engine, float stamp) {
  for (const std::string& key : forward_state_keys(net, engine)) {
    if (!engine.has_state(backup_key(key))) continue;
    const std::string stamp_key = engine.has_state(carry_stamp(key)) ? carry_stamp(key) : kStatisticsStamp;
    if (engine.read_state(stamp_key)[0] == stamp) engine.write_state(key, engine.read_state(backup_key(key)));
  }
  for (const std::string& key : engine.state_keys(kStatisticsStamp)) engine.write_state(key, std::array{0.0F});
}

}  // namespace cortado

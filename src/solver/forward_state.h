#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"
#include "job/net_runner.h"

// The state that a forward pass changes: running statistics and recurrent carries.
namespace cortado {

// The keys of those that exist. A batch with another number of streams than the first has carries of its own.
std::vector<std::string> carry_keys(const Net& net, const Engine& engine);
std::vector<std::string> forward_state_keys(const Net& net, const Engine& engine);

// Makes the changes of one training pass depend on whether the pass counts, which is known only later in it.
class ForwardState {
 public:
  // Call it before the net is traced.
  ForwardState(const Net& net, Builder& builder, const FeedSpecs& specs);
  // Call it after. With `outlives_overflow`, statistics take no value that is not finite, as carries never do.
  void find_changes(const Trace& trace, bool outlives_overflow);

  // Keeps the values that the first pass of an iteration meets. `stamp` is not 0, and tells iterations apart.
  void back_up(Value stamp, Value is_alive);
  // The state keeps its old values unless `counts`.
  void commit_if(Value counts);

 private:
  struct Change {
    std::string key;
    StateRole role = StateRole::kOther;
    Value before;
  };
  Value current(const Change& change) { return builder_.state(change.key, change.before.shape(), change.role); }

  const Net& net_;
  Builder& builder_;
  std::vector<Change> changes_;
};

// Undoes what the passes with that stamp changed, and forgets the backups.
void restore_forward_state(const Net& net, Engine& engine, float stamp);

}  // namespace cortado

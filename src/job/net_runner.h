#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "net/net.h"
#include "runtime/engine.h"

namespace cortado {

// What a layer in mid-net has computed on the host for one Feed.
struct HostResults {
  // By whether it is that of a weight blob or of a bottom, and its place among those.
  using Gradients = std::map<std::pair<bool, int>, std::vector<float>>;
  std::optional<Batch> tops;
  Gradients gradients;
  double forward_seconds = 0, backward_seconds = 0;
};

// What one forward pass takes from the host. It can be run more than once, with the same random numbers. The host's
// layers may have state, so they run only the first time, and later runs take what they gave.
struct Feed {
  FeedSpecs specs;
  std::map<std::string, HostTensor> inputs;
  int64_t pass = 0;
  bool is_blank = false;  // the host's layers do not run, and give zeros
  std::shared_ptr<std::map<int, HostResults>> host_results =
      std::make_shared<std::map<int, HostResults>>();  // by layer
};

// Traces the net into the builder, and adds the outputs and stores that one kind of pass wants. It traces the
// net once, and is called for each Program of the pass.
using PassRecipe = std::function<Trace(const Net& net, Builder& builder, const FeedSpecs& specs)>;

// One Program of one kind of pass, for one set of shapes. The lists of a tail include those of its callers.
struct CompiledPass {
  int kind = 0;
  FeedSpecs specs;
  int program = -1;  // in the Engine
  std::vector<Check> checks;
  std::vector<SinkCall> sinks;
  std::vector<Shape> blob_shapes;  // like Net::blobs()
  std::shared_ptr<const HostCall> call;
  std::set<std::string> effects;  // see job/own_effects.h; empty for a pass of one Program
};

// The ops of all Programs of a pass, in the order in which they run, with the mean time of each.
struct Profile {
  Program program;
  std::vector<OpTiming> timings;
};

// How many passes a loop keeps started and unread, so that a GPU never waits for the host.
constexpr size_t kPassesInFlight = 3;

// A pass that may still be under way.
class PendingPass {
 public:
  PendingPass(const Net& net, std::shared_ptr<const CompiledPass> compiled, PendingOutputs outputs)
      : net_(&net), compiled_(std::move(compiled)), outputs_(std::move(outputs)) {}

  bool ready() const { return outputs_.ready(); }
  // Waits, throws the UserError of a check that failed, and hands sinks their data. Call it once for each pass, in the
  // order of starting.
  void finish();
  // Waits. The name is one that the recipe gave to Builder::output.
  const std::vector<float>& output(const std::string& name);
  bool has_output(const std::string& name) { return outputs_.get().contains(name); }
  // A list that is an output has lost its idle rows, here and in output(). For a list, it waits.
  Shape blob_shape(int blob);

 private:
  Outputs& trimmed_outputs();

  const Net* net_;
  std::shared_ptr<const CompiledPass> compiled_;
  PendingOutputs outputs_;
  bool is_trimmed_ = false;
  std::map<int, Shape> trimmed_shapes_;  // by blob
};

// Runs passes of a Net on an Engine: it draws batches from the sources, and keeps a Program for each kind of pass and
// each set of input shapes that it met lately. A Job makes it.
class NetRunner {
 public:
  // How far the net has come. With the seed, it decides all later batches and random numbers.
  struct Cursor {
    int64_t passes = 0;
    std::vector<int64_t> positions;  // by feeder
  };

  NetRunner(std::shared_ptr<const Net> net, const Target& target);

  const Net& net() const { return *net_; }
  Engine& engine() { return *engine_; }  // once the Job has started

  // Returns the number of a new kind of pass. A kind that is added before Job::start is part of the memory plan;
  // a later one is planned at its first run, and may grow the memory.
  int add_pass(const std::string& name, PassRecipe recipe);
  // Gives the batches of Input and MemoryData layers under NetOptions::feed_inputs. Without it they are zeros.
  void set_host_feed(std::function<Batch(int feeder)> feed) { host_feed_ = std::move(feed); }

  // For the Job: the Programs of all kinds so far, at the largest known shapes, and then where they went.
  std::vector<Program> trace_programs();
  // For the Programs that are traced from now on. See Target::minimize_memory.
  void set_minimize_memory(bool minimize_memory) { target_.minimize_memory = minimize_memory; }
  int attach(Engine& engine, int first_program);  // returns the number after its last Program

  // Takes a batch from each source, and counts a forward pass.
  Feed next_feed();
  // The same for a pass through the layers `first` to `last`. What the feed holds for the others stays.
  void refill(Feed& feed, int first, int last, const std::set<int>& skipped_feeders = {});
  // Returns at once on a GPU, unless the host has work in mid-net. `more` are inputs that the recipe added.
  PendingPass start(int kind, const Feed& feed, const Inputs& more = {});
  // Lets the sources reuse the memory of a feed that no pass will be started with again.
  void recycle(Feed feed);
  // Takes the next feed, starts a pass on it, and recycles it.
  PendingPass start(int kind);

  const Plan& plan(int kind, const FeedSpecs& specs);  // of the outermost Program
  // Runs the ops one at a time.
  Profile profile(int kind, const Feed& feed, const Inputs& more, int repeats);

  Cursor cursor() const;
  void seek(const Cursor& cursor);

 private:
  struct Kind {
    std::string name;
    PassRecipe recipe;
  };
  struct CacheEntry {
    std::shared_ptr<CompiledPass> pass;
    bool planned = false;  // part of the JobPlan, and so never evicted
    int64_t last_use = 0;
  };

  class CallServer;

  // `caller` is null unless the specs are those of a tail.
  Program trace(CompiledPass& pass, const CompiledPass* caller) const;
  void trace_with_tails(int kind, FeedSpecs specs, std::vector<Program>& programs);
  std::shared_ptr<const CompiledPass> compiled(int kind, const FeedSpecs& specs, const CompiledPass* caller = nullptr);
  int64_t planned_tail_bytes(const CompiledPass& pass) const;
  void make_room_in_cache();
  void evict(const CompiledPass& pass);  // with its tails
  Batch next_batch(int feeder);
  void upload_constants();

  std::shared_ptr<const Net> net_;
  Target target_;
  Engine* engine_ = nullptr;
  std::vector<Kind> kinds_;
  std::vector<CacheEntry> cache_;
  std::function<Batch(int)> host_feed_;
  int64_t passes_ = 0, starts_ = 0;
};

}  // namespace cortado

#pragma once

#include <climits>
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

#include "base/random.h"
#include "cortado/layer.h"
#include "data/source.h"
#include "formats/caffe_fwd.h"

namespace cortado {

class HostedLayer;
class Mixing;
class Net;
struct HostCall;
struct NetLayer;
struct Parameter;

// Mixup and CutMix (net/mixing.h). An alpha of 0 turns its kind off.
struct MixOptions {
  float mixup_alpha = 0, cutmix_alpha = 0, probability = 1;
  Location where;  // that asks for them
};

struct NetOptions {
  // Tells this net's state and random numbers from those of a job's other nets: "train", "test0".
  std::string name = "net";
  // These go over the NetParameter's own `state`: phase and level replace, and stages pile up.
  std::optional<bool> training;
  std::optional<int> level;
  std::vector<std::string> stages;

  uint64_t seed = 0;
  int rank = 0, ranks = 1;

  // By top name. A data layer whose tops are named here opens no file, and gives zeros of these shapes.
  std::map<std::string, Shape> shapes;
  // If positive, replaces the batch size of every data layer.
  int64_t batch_size = 0;
  // Input and MemoryData layers take their tops from the host. Otherwise Input gives zeros and MemoryData is refused.
  bool feed_inputs = false;
  // Batches of graphs may get idle nodes, so that their shapes repeat. No loss, output or gradient of a parameter
  // changes, but the blobs in between have more rows.
  bool pad_graphs = false;
  // A net whose blobs this one uses wherever layer names match. It is read only by the constructor.
  const Net* weights_from = nullptr;
  bool borrows_averages = false;  // in place of that net's blobs, where they have one
  // Lets a solver change the multipliers, and name the averages, once all layers are set up.
  std::function<void(const std::vector<NetLayer>&, std::vector<Parameter>&)> adjust_params;
  MixOptions mix;
  // Those of the model that the net is to run. A source that names its classes numbers them in this order.
  std::vector<std::string> class_names;

  bool log = true;  // Caffe's set-up lines
};

// One top of one layer. An in-place top is a new Blob under an old name.
struct Blob {
  std::string name;  // as in the file; empty for the unnamed top of a loss
  Shape shape;       // at set-up
  int producer = 0;  // in Net::layers()
  float loss_weight = 0;
  int padded_axis = -1;  // if it is a list that has idle rows in a Program; see layers/row_lists.h
};

struct NetOutput {
  std::string name;  // as Caffe logs it, which may be that of a Split's top
  int blob = 0;
};

// A layer's blob in the sense of a caffemodel. Layers that share it have one Parameter between them.
struct Parameter {
  std::string key;  // of its state
  Shape shape;
  int layer = 0, index = 0;  // its first user in Net::layers(), and its place among that layer's blobs
  float lr_mult = 1, decay_mult = 1;
  bool statistic = false;  // changed by its layer's forward pass, never by a solver; both multipliers are 0
  bool borrowed = false;   // belongs to NetOptions::weights_from, which fills it
  Filler filler;
  // The layers that the rules left out and that share it by name, each with the blob's number there. A caffemodel may
  // hold it under one of their names only.
  std::vector<std::pair<std::string, int>> absent_users;
  std::string average_key;  // of the state that holds its moving average; empty if it has none
};

// State of one net that passes from one forward pass to the next, such as an LSTM's. It starts at zero.
struct Carry {
  std::string key;
  Shape shape;
};

// A layer that takes tensors from the host at every pass.
struct Feeder {
  enum class Kind {
    kSource,    // source->next()
    kConstant,  // source->next() once, written to the state under `names`; its Batch stays empty in a pass
    kHost,      // one float tensor for each top, from the caller (NetOptions::feed_inputs)
    kCall,      // what NetLayer::hosted gives in mid-pass (net/host_call.h); its Batch stays empty
  };
  Kind kind = Kind::kSource;
  int layer = 0;
  std::unique_ptr<Source> source;  // null for kHost and kCall
  std::vector<TensorSpec> specs;   // at set-up
  std::vector<std::string> names;  // of the Program's input, or the state, for each spec
};

// The shapes that a Program is traced for: one entry for each Feeder.
struct FeedSpecs : std::vector<std::vector<TensorSpec>> {
  using vector::vector;
  // If set, the Program is the tail of this call, and the entry of the call's layer is what the host has given.
  std::shared_ptr<const HostCall> tail_of;
};

struct NetLayer {
  struct Use {
    int param = 0;  // in Net::params()
    Shape shape;    // differs from the Parameter's only under PERMISSIVE sharing
  };
  std::string name, type;
  Location where;
  std::shared_ptr<const caffe::LayerParameter> definition;  // with `phase` set
  std::unique_ptr<Layer> layer;
  std::shared_ptr<HostedLayer> hosted;  // null unless the host does some of its work
  bool training = false;
  std::vector<int> bottoms, tops;    // in Net::blobs()
  std::vector<bool> propagate_down;  // for each bottom
  std::vector<Use> params;           // in the order of a caffemodel
  std::vector<int> carries;          // in Net::carries()
  int feeder = -1;
  // GraphData layers, in Net::layers(): the one whose feeds it reads, and the one whose idle nodes are among its rows.
  int graph_from = -1, padding_from = -1;
  bool trims_lists = false;  // the host takes the idle rows off its tops, before any layer reads them
  uint64_t salt = 0;         // tells its random numbers from those of other layers
};

struct TraceOptions {
  enum class Gradients {
    kNone,
    kLearning,  // of the parameters with an lr_mult, or with force_backward of everything that a loss depends on
    kAll,       // of every parameter and blob that a loss depends on
    kTiming,    // as kLearning, but a net without a loss has its outputs stand in for one
  };
  Gradients gradients = Gradients::kNone;
  Value loss_scale;  // optional; every gradient comes out multiplied by it
  // Without it, running statistics and carries stay as they are, and sinks are left out.
  bool side_effects = true;

  // The layers to trace, both included. What they read of earlier layers must be in `blobs`.
  int first = 0, last = INT_MAX;
  // By index in Net::blobs(). Each value must have the shape that its blob has in this pass.
  std::map<int, Value> blobs;           // are read in place of what their layers compute
  std::map<int, Value> blob_gradients;  // are added to those that the losses give
  std::set<int> unweighted;             // losses that start from those alone, and not from their weights
  std::set<int> detached;               // pass no gradient back to their layers

  // For a backward pass in a Program of its own, which must see what its forward pass saw.
  enum class EarlierState {
    kIgnore,
    kSave,  // keeps a copy of the running statistics and carries that it changes
    kRead,  // reads those copies
  };
  EarlierState earlier_state = EarlierState::kIgnore;
  Value random_keys;  // optional, [2 * layers]: a kRandomKeyInput for each layer

  // Without it, the net is not cut at the host's layers, and their feeds are plain inputs. That serves to find shapes.
  bool calls_host = true;
};

// A Forward::require or warn_unless. The Program has an output of this name: one float, the largest offender.
struct Check {
  static constexpr float kPassed = -1e38F, kNotFinite = 1e38F;
  std::string output;
  int layer = 0;
  std::string message;
  bool only_warns = false;
};

// A layer such as HDF5Output, with the names of the Program's outputs that hold its bottoms.
struct SinkCall {
  int layer = 0;
  std::vector<std::string> outputs;
  std::vector<Shape> shapes;
};

// One pass of a Net in a Builder. Nothing but checks and sinks is an output of the Program until the caller says so.
//
// Where the host's layers cut a pass into several Programs, the caller traces each of them in the same way. A value
// that belongs to another of them is a stand-in, and the NetRunner drops whatever is computed from one.
struct Trace {
  Value loss;  // a scalar; 0 for a net without one
  // Like Net::blobs() and Net::params(). A gradient that is not needed or is zero throughout is a null Value.
  std::vector<Value> blobs, blob_gradients;
  std::vector<Value> params, param_gradients;  // the values are those before the pass
  std::vector<Check> checks;
  Value passes_checks;  // a scalar: 0 if a check that stops the run fails, else 1. Null if there is no such check
  std::vector<SinkCall> sinks;
  // By layer and bottom, the terms that this reader adds to the blob's gradient.
  std::map<std::pair<int, int>, std::vector<Value>> bottom_gradients;
  std::set<int> changed_params;          // by the forward passes of this Program's layers
  std::shared_ptr<const HostCall> call;  // if the Program has a CallOp
};

// The elements of one of a finished run's outputs.
using OutputReader = std::function<std::span<const float>(const std::string& name)>;

// The layers that a net's rules leave, wired together, with every shape known. It needs no backend, and holds no
// tensor: parameters are state under their keys, and blobs are values of the Programs that it is traced into.
class Net {
 public:
  static constexpr const char* kRandomKeyInput = "random_key";

  // `definition` is in the modern format. Throws a UserError for any mistake in it.
  Net(const caffe::NetParameter& definition, NetOptions options);
  Net(const Net&) = delete;
  Net& operator=(const Net&) = delete;
  ~Net();

  const std::string& name() const { return name_; }  // the one in the file
  const NetOptions& options() const { return options_; }
  bool training() const { return training_; }
  bool force_backward() const { return force_backward_; }
  bool debug_info() const { return debug_info_; }

  const std::vector<NetLayer>& layers() const { return layers_; }  // without inserted Splits
  const std::vector<Blob>& blobs() const { return blobs_; }
  const std::vector<NetOutput>& outputs() const { return outputs_; }  // in byte order of their names
  const std::vector<Parameter>& params() const { return params_; }    // in the order of a solverstate's history
  const std::vector<Carry>& carries() const { return carries_; }
  const std::vector<Feeder>& feeders() const { return feeders_; }
  const Mixing* mixing() const { return mixing_.get(); }  // null unless its samples are mixed

  // The last Blob of that name, which is the one that Caffe shows. Throws a UserError if there is none.
  int find_blob(const std::string& name) const;
  // The first one, whose gradient Caffe shows under that name.
  int find_first_blob(const std::string& name) const;
  // The layer of that name, preferring one that has parameters; -1 if there is none.
  int find_layer(const std::string& name) const;

  // Whether a HostLayer may have state that no pass can take back or skip ahead.
  bool has_host_layers() const;
  // Whether a forward pass stores to it.
  bool changes_param(int param) const;

  int64_t memory_required_for_data() const { return memory_required_for_data_; }
  int64_t parameter_count() const;
  // A parameter's first values: from its filler, or the blobs written in the net's file.
  void fill(int param, std::span<float> values) const;

  FeedSpecs feed_specs() const;          // at set-up
  FeedSpecs largest_feed_specs() const;  // what memory is planned for
  // Adds one pass to `builder`. May be called any number of times, with other shapes too, as long as the parameters
  // keep theirs.
  Trace trace(Builder& builder, const FeedSpecs& specs, const TraceOptions& options = {}) const;

  // The specs of `batches`, which has one entry for each Feeder. An empty one has those of set-up.
  FeedSpecs specs_of(const std::vector<Batch>& batches) const;
  // The Program's inputs by name, for this net's forward pass number `pass`. Some may have been pruned from it.
  std::map<std::string, HostTensor> inputs(std::vector<Batch> batches, int64_t pass) const;

  // After a run: throws the UserError of the first check that failed, and logs the warnings that are new.
  void verify(const std::vector<Check>& checks, const OutputReader& read) const;
  // After a run: hands the sinks their bottoms.
  void deliver(const std::vector<SinkCall>& sinks, const OutputReader& read) const;
  // After the last run or the last of a test, and before a snapshot: makes the sinks write out all that they were
  // handed.
  void flush_sinks() const;
  // Before the first run of a resumed job: the sinks take back what that many earlier passes wrote.
  void resume_sinks(int64_t passes) const;

 private:
  friend class NetAssembler;

  NetOptions options_;
  std::string name_;
  bool training_ = false, force_backward_ = false, debug_info_ = false;
  std::vector<NetLayer> layers_;
  std::vector<Blob> blobs_;
  std::vector<NetOutput> outputs_;
  std::vector<Parameter> params_;
  std::vector<Carry> carries_;
  std::vector<Feeder> feeders_;
  std::shared_ptr<const Mixing> mixing_;
  std::map<std::string, int> blob_by_name_, layer_by_name_;
  int64_t memory_required_for_data_ = 0;
  mutable std::optional<std::set<int>> changed_params_;
  mutable std::set<std::pair<int, std::string>> warnings_given_;  // by layer and message
};

}  // namespace cortado

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cortado/error.h"
#include "cortado/shape.h"

// For programs that embed Cortado. A mistake is a UserError, and nothing here ends the process or handles a signal.
// A Net, or a Solver with its nets, is for one thread at a time.
namespace cortado::api {

// A copy in the host's memory, in Caffe's order.
struct Tensor {
  Shape shape;
  std::vector<float> values;
};
using Blobs = std::map<std::string, Tensor>;

// As the flags of the same names.
struct Options {
  std::string gpu;            // "0", "auto" or "none"; empty for the CPU, or a solver's solver_mode
  std::string precision;      // "fp32", "tf32", "bf16" or "fp16"; empty for the device's default
  int64_t batch_size = 0;     // 0 keeps the net's
  int64_t memory_budget = 0;  // in bytes; 0 for none
  std::optional<int> level;
  std::vector<std::string> stages;
  std::optional<uint64_t> seed;  // without it, a solver's random_seed or a new one
};

enum class Phase { kTrain, kTest };

class Net {
 public:
  // The weights come from a caffemodel, and what it lacks from the fillers. `weights` may be empty.
  Net(const std::string& prototxt, const std::string& weights, Phase phase = Phase::kTest, const Options& options = {});
  Net(Net&&) noexcept;
  Net& operator=(Net&&) noexcept;
  ~Net();

  std::vector<std::string> inputs() const;   // the tops of Input and MemoryData layers
  std::vector<std::string> outputs() const;  // the blobs that no layer reads
  std::vector<std::string> layers() const;
  Shape shape(const std::string& blob) const;  // as the prototxt gives it

  // It stays until it is set again. The top of an Input layer may have a new shape each time. That of a MemoryData
  // layer holds any number of batches, which the passes take in turn, starting again with the first.
  void set_input(const std::string& name, Tensor tensor);
  // Makes a blob and its gradient readable after later passes. Other blobs are fused away or share their memory.
  void keep(const std::string& blob);

  // Returns the loss. For this pass, each of `written` stands in for what its layer computes; an input among them is
  // set.
  float forward(const Blobs& written = {});
  // Differentiates the last forward pass. `gradients` are added to those that the losses give these blobs.
  void backward(const Blobs& gradients = {});

  // Of the last pass: an output or a kept blob, and the gradient of an input or a kept blob.
  Tensor blob(const std::string& name) const;
  Tensor gradient(const std::string& name) const;

  // A layer's blobs, in the order of a caffemodel.
  std::vector<Tensor> weights(const std::string& layer) const;
  std::vector<Tensor> weight_gradients(const std::string& layer) const;  // of the last backward(), never summed
  void set_weights(const std::string& layer, const std::vector<Tensor>& blobs);
  void load_weights(const std::string& caffemodel);  // by layer name
  void save_weights(const std::string& caffemodel) const;

 private:
  friend class Solver;
  struct State;
  explicit Net(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

class Solver {
 public:
  // With a solverstate, it goes on with that run.
  explicit Solver(const std::string& prototxt, const Options& options = {}, const std::string& solverstate = "");
  Solver(Solver&&) noexcept;
  Solver& operator=(Solver&&) noexcept;
  ~Solver();

  // They share their weights.
  Net& net();
  Net& test_net(int index = 0);

  // Runs iterations, with the tests, log lines and snapshots that fall due. If it throws for a bad label, the solver is
  // back at the start of that iteration.
  void step(int iterations = 1);
  // Runs to max_iter, and ends as `cortado train` does.
  void solve();
  void snapshot();

  int iteration() const;
  float loss() const;  // the mean over the last average_loss iterations

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// How much of Cortado's log goes to stderr; without a call, all of it. A program that uses glog has no need of this.
enum class Log { kAll, kWarnings, kNothing };
void set_log(Log log);

}  // namespace cortado::api

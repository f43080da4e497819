#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/operands.h"

namespace cortado::cuda {

// Some ways to run one op, the likeliest to be fastest first. `build` gives nothing for a way that turns out not to
// apply or not to fit.
struct Family {
  std::string name;
  std::function<int()> size;
  std::function<std::optional<Launch>(int)> build;
  int most_tried = 1;  // of those that can be built
  // The family is passed over if one before it needs no more milliseconds than this.
  float good_enough = 0;
};

// Says what is wrong with the result of a way to run the op, or nothing.
using ResultCheck = std::function<std::string(const Launch&)>;

// Picks the fastest way to run an op, once. Different ways round differently, so results repeat only if the choice
// does: it is kept on disk, where the first process to decide decides for all, and in the solverstate.
class Tuner {
 public:
  // `machine` names the card and the libraries' versions.
  Tuner(const std::string& machine, cudaStream_t stream);

  // `problem` is one word that says all that matters about the op. Without `timed`, or without a cache folder to keep
  // the outcome in, the first way that can be built is taken, last resorts aside. Nothing if there is none.
  // `make_check` is called before any timing, and a way that fails its check is not chosen.
  std::optional<Launch> choose(const std::string& problem, const std::vector<Family>& families, bool timed,
                               const std::function<ResultCheck()>& make_check = {});

  std::string choices() const;
  // A choice for the problem `*` is taken wherever it can be built, which lets a test reach any family.
  void adopt(const std::string& choices);

 private:
  struct Choice {
    std::string family;
    int index = 0;
  };
  using Choices = std::map<std::string, Choice>;  // by problem
  static Choices parse(const std::string& text);

  std::optional<std::pair<Choice, Launch>> search(const std::string& problem, const std::vector<Family>& families,
                                                  bool timed, const ResultCheck& fault_of) const;
  float time(const Launch& launch, float to_beat) const;
  // Stores the choice, unless another process was first. Returns the one that holds.
  Choice publish(const std::string& problem, const Choice& choice);

  std::string machine_, path_;
  cudaStream_t stream_;
  Choices known_, used_;
};

}  // namespace cortado::cuda

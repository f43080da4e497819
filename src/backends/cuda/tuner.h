#pragma once

#include <functional>
#include <limits>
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
  bool is_by_rule = true;  // whether a choice without timing may take it

  // A family that has these is compiled for each shape. So it is timed in a second round, and only those members that
  // are expected to beat the winner of the first. `request` starts to compile a member.
  std::function<float(int)> expected_milliseconds;
  std::function<void(int)> request;
};

// Says what is wrong with the result of a way to run the op, or nothing.
using ResultCheck = std::function<std::string(const Launch&)>;

// Picks the fastest way to run an op, once. Different ways round differently, so results repeat only if the choice
// does: it is kept on disk, where the first process to decide decides for all, and in the solverstate.
class Tuner {
 public:
  // The milliseconds of a launch, which may be rough if they are far above `to_beat`. Infinite if it declines to run.
  using Stopwatch = std::function<float(const Launch&, float to_beat)>;

  // `machine` is one word for the card and the libraries' versions. The file at `path` keeps the choices.
  Tuner(std::string machine, std::string path, Stopwatch stopwatch);

  // `problem` is one word that says all that matters about the op. Without `timed`, or without a path to keep
  // the outcome in, the first way that can be built is taken, last resorts aside. Nothing if there is none.
  // `make_check` is called before any timing, and a way that fails its check is not chosen.
  std::optional<Launch> choose(const std::string& problem, const std::vector<Family>& families, bool timed,
                               const std::function<ResultCheck()>& make_check = {});
  // The first round of a timed choose(), ahead of it. What the second needs is compiled while other ops are timed.
  void survey(const std::string& problem, const std::vector<Family>& families,
              const std::function<ResultCheck()>& make_check = {});

  std::string choices() const;
  // A choice for the problem `*` is taken wherever it can be built, which lets a test reach any family.
  void adopt(const std::string& choices);

 private:
  struct Choice {
    std::string family;
    int index = 0;

    bool operator==(const Choice&) const = default;
  };
  using Choices = std::map<std::string, Choice>;  // by problem
  static Choices parse(const std::string& text);

  struct Winner {
    std::optional<Choice> choice;
    float milliseconds = std::numeric_limits<float>::infinity();
  };

  static std::optional<Launch> build(const std::vector<Family>& families, const Choice& choice);
  static std::optional<Launch> by_rule(const std::vector<Family>& families);
  // Times the members of one round, and gives the launch of one that has beaten `winner`.
  std::optional<Launch> race(const std::string& problem, const std::vector<Family>& families, bool is_second_round,
                             const ResultCheck& fault_of, Winner& winner) const;
  // Stores the choice, unless another process was first. Returns the one that holds.
  Choice publish(const std::string& problem, const Choice& choice);

  std::string machine_, path_;
  Stopwatch stopwatch_;
  Choices known_, used_;
  std::map<std::string, Winner> surveyed_;  // by problem, until the second round
};

}  // namespace cortado::cuda

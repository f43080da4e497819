#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

// The figures in a training log: Cortado's, Caffe's or NVCaffe's.
namespace cortado {

struct LogPoint {
  int64_t iteration = 0;
  double seconds = 0;  // since the run began; 0 throughout if the lines have no times
  double value = 0;
};
using LogSeries = std::vector<LogPoint>;

struct LoggedNet {
  LogSeries loss;
  // By name. An output of several elements is their mean. One that is the whole loss is left out.
  std::map<std::string, LogSeries> outputs;
};

struct LoggedBest {
  int64_t iteration = 0;
  std::string name;
  double value = 0;
};

struct LoggedRun {
  std::string name;
  LoggedNet train;
  std::map<int64_t, LoggedNet> tests;  // by number
  LogSeries rate;
  // The one that the solver chose. Failing that, of the first test net's accuracy if it has one, and else of its loss.
  std::optional<LoggedBest> best;
};

// A log has several runs if training starts afresh in it. Where a run resumes, its later figures replace the earlier
// ones. Throws a UserError if there is no figure at all.
std::vector<LoggedRun> read_runs(const std::string& path);

struct ModelReview;
// The review may be null.
std::string to_html(const std::vector<LoggedRun>& runs, const ModelReview* review);

}  // namespace cortado

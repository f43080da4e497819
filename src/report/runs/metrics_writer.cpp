#include "report/runs/metrics_writer.h"

#include <algorithm>

#include "job/scoring.h"

namespace cortado {
namespace {

// How many points are written over a run whose solver has no `display`.
constexpr int kPointsWithoutDisplay = 1000;

EventFile::Scalars output_scalars(const std::string& prefix, const Net& net, const Scores& scores) {
  EventFile::Scalars scalars;
  for (size_t i = 0; i < scores.outputs.size(); ++i) {
    const std::vector<float>& values = scores.outputs[i];
    const std::string tag = prefix + net.outputs()[i].name;
    for (size_t k = 0; k < values.size(); ++k) {
      scalars.emplace_back(values.size() == 1 ? tag : fmt::format("{}/{}", tag, k), values[k]);
    }
  }
  return scalars;
}

}  // namespace

MetricsWriter::MetricsWriter(const std::string& folder, int first_iteration, int max_iteration, int display)
    : file_(folder),
      interval_(display > 0 ? display : std::max(max_iteration / kPointsWithoutDisplay, 1)),
      displays_(display > 0) {
  file_.start_at(first_iteration);
}

void MetricsWriter::iteration_finished(int iteration, double loss, float rate) {
  if (iteration % interval_ != 0) return;
  EventFile::Scalars scalars = {{"train/learning_rate", rate}};
  if (!displays_) scalars.emplace_back("train/loss", static_cast<float>(loss));
  file_.write(iteration, scalars);
}

void MetricsWriter::displayed(int iteration, double loss, const Net& net, const Scores& scores) {
  EventFile::Scalars scalars = output_scalars("train_outputs/", net, scores);
  scalars.emplace_back("train/loss", static_cast<float>(loss));
  file_.write(iteration, scalars);
}

void MetricsWriter::tested(int iteration, size_t test_net, const Net& net, const Scores& scores) {
  file_.write(iteration, output_scalars(test_net == 0 ? "test/" : fmt::format("test{}/", test_net), net, scores));
}

}  // namespace cortado

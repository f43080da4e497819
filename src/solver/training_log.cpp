#include "solver/training_log.h"

#include <glog/logging.h>

namespace cortado {
namespace {

void log_outputs(const char* phase, const Net& net, const Scores& scores) {
  size_t number = 0;
  for (const std::string& line : describe_outputs(net, scores)) {
    LOG(INFO) << "    " << phase << " net output #" << number++ << ": " << line;
  }
}

}  // namespace

void TrainingLog::start(int iteration) {
  since_ = std::chrono::steady_clock::now();
  since_iteration_ = iteration;
}

void TrainingLog::display(const Net& net, int iteration, int interval, double smoothed_loss, const Scores& scores,
                          float rate) {
  const auto now = std::chrono::steady_clock::now();
  const double seconds = std::max(std::chrono::duration<double>(now - since_).count(), 1e-9);
  LOG(INFO) << fmt::format("Iteration {} ({:g} iter/s, {:g}s/{} iters), loss = {:g}", iteration,
                           (iteration - since_iteration_) / seconds, seconds, interval, smoothed_loss);
  since_ = now;
  since_iteration_ = iteration;
  log_outputs("Train", net, scores);
  LOG(INFO) << "Iteration " << iteration << ", lr = " << rate;
}

void TrainingLog::last_loss(int iteration, double smoothed_loss) {
  LOG(INFO) << "Iteration " << iteration << ", loss = " << smoothed_loss;
}

void TrainingLog::test_begins(int iteration, size_t test_net) {
  LOG(INFO) << "Iteration " << iteration << ", Testing net (#" << test_net << ")";
}

void TrainingLog::test_result(const Net& net, const Scores& scores, bool with_loss) {
  if (with_loss) LOG(INFO) << "Test loss: " << scores.loss;
  log_outputs("Test", net, scores);
}

}  // namespace cortado

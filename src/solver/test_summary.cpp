#include "solver/test_summary.h"

#include <glog/logging.h>

#include <algorithm>

#include "formats/prototxt/source_map.h"
#include "job/average_precision.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

// By its shape, since a Python layer may give marks too.
bool holds_marks(const Net& net, const NetOutput& output) {
  const Shape& shape = net.blobs()[output.blob].shape;
  return shape.rank() == 4 && shape.count(0, 2) == 1 && shape[3] == DetectionTally::kRowWidth;
}

float log_classes_and_average(const caffe::SolverParameter& solver, const DetectionTally& tally) {
  const auto results = tally.results(find_ap_version(solver.ap_version()).value());
  for (const DetectionTally::ClassResult& result : results) {
    if (result.detections == 0) {
      LOG(WARNING) << "Missing true_pos for label: " << result.label;
    } else if (solver.show_per_class_result()) {
      LOG(INFO) << fmt::format("class{}: {:g}", result.label, result.average_precision);
    }
  }
  return static_cast<float>(DetectionTally::mean_of(results));
}

}  // namespace

bool tests_detections(const caffe::SolverParameter& solver) { return solver.eval_type() == "detection"; }

void check_eval_type(const caffe::SolverParameter& solver) {
  if (!tests_detections(solver) && solver.eval_type() != "classification") {
    throw UserError(where(solver, "eval_type"), R"(eval_type must be "classification" or "detection", not "{}")",
                    solver.eval_type());
  }
  if (!find_ap_version(solver.ap_version())) {
    throw UserError(where(solver, "ap_version"),
                    R"(ap_version must be "11point", "MaxIntegral" or "Integral", not "{}")", solver.ap_version());
  }
}

void check_eval_type(const caffe::SolverParameter& solver, const Net& test_net) {
  if (!tests_detections(solver)) {
    const bool marks = std::ranges::any_of(test_net.outputs(), [&](const NetOutput& output) {
      const NetLayer& producer = test_net.layers()[test_net.blobs()[output.blob].producer];
      return producer.layer->traits().boxes == LayerTraits::Boxes::kMarks;
    });
    LOG_IF(WARNING, marks && test_net.options().log)
        << "The test net marks detections, but the solver lacks 'eval_type: \"detection\"', so it gives no mAP.";
  } else if (std::ranges::none_of(test_net.outputs(),
                                  [&](const auto& output) { return holds_marks(test_net, output); })) {
    throw UserError(where(solver, "eval_type"), R"(eval_type is "detection", but a test net marks no detections)")
        .hint("end the test net with a DetectionEvaluate layer");
  }
}

void put_mean_precisions(const caffe::SolverParameter& solver, const Net& net, const std::vector<Scores>& passes,
                         Scores& means) {
  for (size_t i = 0; tests_detections(solver) && i < means.outputs.size(); ++i) {
    if (!holds_marks(net, net.outputs()[i])) continue;
    DetectionTally tally;
    for (const Scores& pass : passes) tally.add(pass.outputs[i]);
    means.outputs[i] = {log_classes_and_average(solver, tally)};
  }
}

}  // namespace cortado

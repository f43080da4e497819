#include "base/atomic_file.h"
#include "command.h"
#include "formats/prototxt/prototxt.h"
#include "job_flags.h"
#include "proto/caffe.pb.h"
#include "report/job_description.h"
#include "report/net_drawing.h"

namespace cortado {
namespace {

void run(const Arguments& arguments) {
  const bool training = arguments.one_of("phase", {"TRAIN", "TEST"}) == "TRAIN";
  const std::string& direction = arguments.one_of("rankdir", {"TB", "BT", "LR", "RL"});
  const std::string& output = arguments.text("output");
  if (!output.empty() && !output.ends_with(".dot") && !output.ends_with(".gv")) {
    throw UserError("the output is Graphviz text, but '{}' does not end in .dot or .gv", output)
        .hint("for a picture: cortado draw --model=FILE | dot -Tsvg > net.svg");
  }
  const JobOptions options = net_choices(arguments);
  const std::shared_ptr<Job> job = JobDescription(read_net(arguments.required("model")), training, options).set_up();
  const std::string text = to_graphviz(job->runners()[0]->net(), direction);
  if (output.empty()) return fmt::print("{}", text);
  write_file_atomically(output, text);
}

const RegisterCommand kDraw({.name = "draw",
                             .summary = "Write a net with its shapes as Graphviz text",
                             .usage = "--model=FILE [--phase=TRAIN|TEST] [--output=FILE.dot] [FLAGS]",
                             .details = "For a picture: cortado draw --model=FILE | dot -Tsvg > net.svg",
                             .flags = {{"model", "FILE", "The net's prototxt"},
                                       {"phase", "TRAIN|TEST", "The phase that is drawn", "TRAIN"},
                                       shape_flag(),
                                       {"level", "N", "The level that the layers' rules see"},
                                       {"stage", "A[,B]", "The stages that the layers' rules see"},
                                       {"rankdir", "TB|BT|LR|RL", "The direction of the flow", "TB"},
                                       {"output", "FILE.dot", "Write here, not to standard output"}},
                             .run = run});

}  // namespace
}  // namespace cortado

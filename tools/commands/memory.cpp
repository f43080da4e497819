#include "base/atomic_file.h"
#include "command.h"
#include "formats/prototxt/prototxt.h"
#include "job_flags.h"
#include "proto/caffe.pb.h"
#include "report/html_page.h"
#include "report/memory/memory_report.h"
#include "solver/solver_settings.h"

namespace cortado {
namespace {

JobDescription describe_job(const Arguments& arguments) {
  if (arguments.has("solver") == arguments.has("model")) {
    throw UserError("give either --solver or --model").hint("a solver's total has its history and test nets in it");
  }
  if (arguments.has("model")) {
    const bool training = arguments.one_of("phase", {"TRAIN", "TEST"}) == "TRAIN";
    return {read_net(arguments.text("model")), training, job_options(arguments)};
  }
  if (arguments.has("phase")) throw UserError("--phase goes with --model; a solver's plan has the nets of both phases");
  const caffe::SolverParameter solver = load_solver(arguments.text("solver"), arguments.all("set"));
  return {solver, job_options(arguments, &solver)};
}

void run(const Arguments& arguments) {
  const bool json = arguments.is_on("json"), all_layers = arguments.is_on("layers");
  if (json && arguments.is_on("program")) throw UserError("--program prints text, so it cannot go with --json");
  const std::string& page = arguments.text("output");
  if (!page.empty()) check_page_name(page);

  const MemoryReport report(describe_job(arguments));
  if (!page.empty()) write_file_atomically(page, to_html(report));
  if (arguments.is_on("program")) {
    for (const Plan& plan : report.plan().plans) fmt::print("{}:\n{}\n", plan.program.name, to_string(plan.program));
  }
  fmt::print("{}", json ? to_json(report, all_layers) : to_text(report, all_layers));
}

const RegisterCommand kMemory(
    {.name = "memory",
     .summary = "Tell where every byte of a job goes, without running it",
     .usage = "--solver=FILE | --model=FILE [--phase=TRAIN|TEST] [--json] [--output=FILE.html] [FLAGS]",
     .details = "It needs no GPU, even with --gpu=0, and with --shape no data. With --memory_budget it tells whether\n"
                "the job fits, and the largest batch that does.",
     .flags = with_job_flags({{"solver", "FILE", "Plan what 'train' would allocate"},
                              {"model", "FILE", "Plan one net: what 'time' (TRAIN) or 'test' (TEST) would allocate"},
                              {"phase", "TRAIN|TEST", "The phase of --model; TRAIN has a backward pass", "TRAIN"},
                              shape_flag(),
                              {"layers", "", "List every layer, and every tensor that is alive at the peak"},
                              {"json", "", "Print JSON, with every blob's shape"},
                              {"output", "FILE.html", "Also write a page with charts"},
                              {"program", "", "Also print the compiled ops"}}),
     .run = run});

}  // namespace
}  // namespace cortado

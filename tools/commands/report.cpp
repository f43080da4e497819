#include <fmt/core.h>

#include "base/atomic_file.h"
#include "command.h"
#include "report/html_page.h"
#include "report/runs/run_log.h"

namespace cortado {
namespace {

void run(const Arguments& arguments) {
  const std::string& page = arguments.text("output");
  check_page_name(page);
  std::vector<LoggedRun> runs;
  for (const std::string& log : arguments.positional()) {
    for (LoggedRun& found : read_runs(log)) runs.push_back(std::move(found));
  }
  write_file_atomically(page, to_html(runs));
  fmt::print("Wrote {} run{} to {}\n", runs.size(), runs.size() == 1 ? "" : "s", page);
}

const RegisterCommand kReport({.name = "report",
                               .summary = "Chart the loss, accuracy and rate of training logs on one page",
                               .usage = "LOG... [--output=FILE.html]",
                               .details = "It reads Cortado's logs and Caffe's. The page needs no other file.",
                               .flags = {{"output", "FILE.html", "The page to write", "run.html"}},
                               .least_positional = 1,
                               .most_positional = Command::kAnyNumber,
                               .run = run});

}  // namespace
}  // namespace cortado

// Looks for shapes on which an op is slow or wrong. scripts/sweep builds and runs it.
#include <fmt/core.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <sstream>

#include "base/input_file.h"
#include "cortado/error.h"
#include "sweep/measure.h"

DEFINE_uint64(seed, 0, "Which shapes are drawn");
DEFINE_int32(count, 300, "How many");
DEFINE_bool(rare, false,
            "Draw only forms that few nets have, such as filters along one axis or smaller than their stride");
DEFINE_string(shapes, "", "A file of shapes as the sweep prints them, to run in place of drawn ones");
DEFINE_string(precision, "bf16", "fp32, tf32, bf16 or fp16");
DEFINE_int32(gpu, 0, "The GPU's number, or -1 for the CPU");
DEFINE_int32(worst, 30, "How many of the slowest to list at the end");

namespace cortado::sweep {
namespace {

// Anything shorter is mostly its launch.
constexpr double kLeastMicroseconds = 50;
constexpr size_t kProblemsAtOnce = 20;

std::vector<Problem> choose_problems(const std::vector<std::string>& nets) {
  std::vector<Problem> problems;
  if (!FLAGS_shapes.empty()) {
    std::istringstream lines(read_file(FLAGS_shapes));
    for (std::string line; std::getline(lines, line);) problems.push_back(parse_problem(line));
    return problems;
  }
  std::map<std::string, Problem> known;
  for (const std::string& net : nets) {
    try {
      for (const Problem& problem : problems_of_net(net)) known.emplace(to_string(problem), problem);
    } catch (const UserError&) {
      fmt::print("Passing over {}, which cannot be set up\n", net);
    }
  }
  problems.reserve(known.size());
  for (const auto& entry : known) problems.push_back(entry.second);
  return draw_problems(FLAGS_seed, FLAGS_count, problems, FLAGS_rare);
}

void print(const Measurement& m) {
  constexpr const char* kDirections[] = {"y", "dx", "dw"};
  fmt::print("{:4.0f}% {:8.1f} us  {:2}  {}  [{}]{}{}\n", 100 * m.roofline, m.microseconds,
             kDirections[static_cast<int>(m.direction)], to_string(m.problem), m.kernel,
             m.fault.empty() ? "" : "  WRONG: ", m.fault);
}

void summarize(std::vector<Measurement> results) {
  std::erase_if(results, [](const Measurement& m) { return m.microseconds < kLeastMicroseconds || m.roofline == 0; });
  if (results.empty()) return;
  std::ranges::sort(results, {}, &Measurement::roofline);
  fmt::print("\nThe lowest shares of the roofline, of ops that take over {} us:\n", kLeastMicroseconds);
  for (int i = 0; i < std::min<int64_t>(FLAGS_worst, std::ssize(results)); ++i) print(results[i]);
  const auto under = [&](double share) {
    return std::ranges::count_if(results, [&](const Measurement& m) { return m.roofline < share; });
  };
  fmt::print("\nOf {} such ops, {} are under 30% and {} under 10%.\n", results.size(), under(0.3), under(0.1));
}

int run(const std::vector<std::string>& nets) {
  const Target target = {.gpu = FLAGS_gpu >= 0, .precision = parse_precision(FLAGS_precision)};
  const std::vector<Problem> problems = choose_problems(nets);
  const std::unique_ptr<Backend> backend = target.gpu ? make_cuda_backend(FLAGS_gpu) : make_cpu_backend();
  std::vector<Measurement> results;
  for (size_t first = 0; first < problems.size(); first += kProblemsAtOnce) {
    const auto some = std::span(problems).subspan(first, std::min(kProblemsAtOnce, problems.size() - first));
    for (const Measurement& m : measure(*backend, target, some)) print(results.emplace_back(m));
    std::fflush(stdout);
  }
  summarize(results);
  const auto wrong = std::ranges::count_if(results, [](const Measurement& m) { return !m.fault.empty(); });
  fmt::print("{} of {} ops gave wrong numbers.\n", wrong, results.size());
  return wrong > 0 ? 1 : 0;
}

}  // namespace
}  // namespace cortado::sweep

int main(int argc, char** argv) {
  gflags::SetUsageMessage("scripts/sweep [FLAGS] [PROTOTXT...]");
  gflags::ParseCommandLineFlags(&argc, &argv, /*remove_flags=*/true);
  try {
    return cortado::sweep::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}

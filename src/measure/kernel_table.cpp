#include "measure/kernel_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "ir/fusion.h"

namespace cortado {
namespace {

struct Row {
  int ops = 0;
  double milliseconds = 0, roofline_milliseconds = 0, bytes = 0, flops = 0;

  void add(const Row& other) {
    ops += other.ops;
    milliseconds += other.milliseconds;
    roofline_milliseconds += other.roofline_milliseconds;
    bytes += other.bytes;
    flops += other.flops;
  }
};

double peak_flops(const DeviceInfo& device, Precision precision) {
  if (precision == Precision::kFp32) return device.fp32_flops;
  const double peak = precision == Precision::kTf32 ? device.tf32_flops : device.half_flops;
  return peak > 0 ? peak : device.fp32_flops;
}

Row measure(const Program& program, std::span<const Op> fusion, double milliseconds, const DeviceInfo& device) {
  const OpCost cost = cost_of(program, fusion);
  Row row{.ops = 1,
          .milliseconds = milliseconds,
          .bytes = static_cast<double>(cost.bytes),
          .flops = static_cast<double>(cost.flops)};
  const double flops = peak_flops(device, program.target.precision);
  row.roofline_milliseconds = 1e3 * std::max(device.bytes_per_second > 0 ? row.bytes / device.bytes_per_second : 0,
                                             flops > 0 ? row.flops / flops : 0);
  return row;
}

std::string figure_headings() {
  return fmt::format("{:>9} {:>6} {:>9} {:>7} {:>9} {:>7} {:>8}", "ms", "share", "MB", "GB/s", "GFLOP", "TFLOP/s",
                     "roofline");
}

std::string figures(const Row& row, double all_milliseconds) {
  const double time = std::max(row.milliseconds, 1e-9);
  const std::string roofline =
      row.roofline_milliseconds > 0 ? fmt::format("{:.0f}%", 100 * row.roofline_milliseconds / time) : "-";
  return fmt::format("{:9.4f} {:5.1f}% {:9.2f} {:7.0f} {:9.3f} {:7.2f} {:>8}", row.milliseconds,
                     100 * row.milliseconds / std::max(all_milliseconds, 1e-9), row.bytes / 1e6, row.bytes / time / 1e6,
                     row.flops / 1e9, row.flops / time / 1e9, roofline);
}

const char* stage_name(const Op& op) {
  if (op.recomputed) return "again";
  return op.stage == Stage::kForward ? "forward" : op.stage == Stage::kBackward ? "backward" : "update";
}

// The shape that the op works through, and how it is stored.
std::string describe_work(const Program& program, const Op& op) {
  if (op.outputs.empty()) return "";
  const View& first = op.outputs[0];
  return fmt::format("{} {}", first.shape.to_string(), name_of(program.buffers[first.buffer].dtype));
}

}  // namespace

std::vector<std::string> kernel_table(const Program& program, const std::vector<OpTiming>& timings,
                                      const DeviceInfo& device) {
  struct Kernel {
    size_t at;
    std::string name;
    Row row;
  };
  std::vector<Kernel> kernels;
  std::map<std::string, Row> by_kind;
  Row all;
  size_t layer_width = 5, op_width = 4;
  for (size_t at = 0; at < program.ops.size();) {
    size_t end = at + fusion_at(program, at).size();
    while (end < timings.size() && timings[end].joins_previous) ++end;
    const std::span<const Op> fusion = std::span(program.ops).subspan(at, end - at);
    Kernel& kernel = kernels.emplace_back(Kernel{at});
    double milliseconds = 0;
    for (const Op& op : fusion) {
      // Small Maps that share a launch are named once.
      if (kernel.name.empty() || fusion[0].fused != Fused::kNo)
        kernel.name += (kernel.name.empty() ? "" : "+") + op_name(op);
      milliseconds += timings[at++].milliseconds;
    }
    kernel.row = measure(program, fusion, milliseconds, device);
    by_kind[fmt::format("{} ({})", kernel.name, stage_name(fusion.back()))].add(kernel.row);
    all.add(kernel.row);
    layer_width = std::max(layer_width, program.layer_name(fusion[0].layer).size());
    op_width = std::max(op_width, kernel.name.size());
  }

  std::vector<std::string> lines = {"Kernels, each timed alone:",
                                    fmt::format("{:>5} {:<{}} {:<8} {:<{}} {}  {}", "#", "layer", layer_width, "stage",
                                                "op", op_width, figure_headings(), "output")};
  for (const auto& [i, name, row] : kernels) {
    const Op& op = program.ops[i];
    const bool is_lone_prologue = op.as<MapOp>() != nullptr && op.fused != Fused::kNo && !timings[i + 1].joins_previous;
    const std::string& kernel = timings[is_lone_prologue ? i + 1 : i].kernel;
    lines.push_back(fmt::format("{:>5} {:<{}} {:<8} {:<{}} {}  {}{}{}", i, program.layer_name(op.layer), layer_width,
                                stage_name(op), name, op_width, figures(row, all.milliseconds),
                                describe_work(program, op), kernel.empty() ? "" : "  ", kernel));
  }

  std::vector<std::pair<std::string, Row>> kinds(by_kind.begin(), by_kind.end());
  std::stable_sort(kinds.begin(), kinds.end(),
                   [](const auto& a, const auto& b) { return a.second.milliseconds > b.second.milliseconds; });
  kinds.emplace_back("all", all);
  const size_t kind_width = op_width + 11;
  lines.emplace_back("Kernels by kind:");
  lines.push_back(fmt::format("{:>5} {:<{}} {}", "count", "op", kind_width, figure_headings()));
  for (const auto& [kind, row] : kinds) {
    lines.push_back(fmt::format("{:>5} {:<{}} {}", row.ops, kind, kind_width, figures(row, all.milliseconds)));
  }
  return lines;
}

}  // namespace cortado

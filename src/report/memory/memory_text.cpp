// The memory report for a terminal.

#include <functional>

#include "base/byte_size.h"
#include "report/memory/memory_report.h"
#include "report/text.h"

namespace cortado {
namespace {

std::string size_or_dash(int64_t bytes) { return bytes == 0 ? "-" : format_bytes(bytes); }

// A label, the job's figure, and if it has several nets one for each.
class SideBySide {
 public:
  explicit SideBySide(const MemoryReport& report)
      : report_(report), table_("<" + std::string(report.nets().size() + 1, '>')) {
    if (report.nets().size() == 1) return;
    std::vector<std::string> row = {"", "job"};
    for (const NetMemory& memory : report.nets()) row.push_back(memory.net->options().name);
    table_.add_row(std::move(row));
  }

  void add_row(const std::string& label, int64_t bytes, const std::function<int64_t(const NetMemory&)>& of_net) {
    constexpr int kLabelWidth = 32;
    std::vector<std::string> row = {fmt::format("{:{}}", label, kLabelWidth), size_or_dash(bytes)};
    for (const NetMemory& memory : report_.nets()) {
      if (report_.nets().size() > 1) row.push_back(size_or_dash(of_net(memory)));
    }
    table_.add_row(std::move(row));
  }
  std::string to_string() const { return table_.to_string(); }

 private:
  const MemoryReport& report_;
  AlignedColumns table_;
};

std::string parts_section(const MemoryReport& report) {
  SideBySide table(report);
  for (const Part part : kParts) {
    table.add_row(name_of(part), report.ledger()[part], [&](const NetMemory& net) { return net.ledger[part]; });
  }
  const int64_t total = report.plan().total_bytes();
  table.add_row("Total", total, [](const NetMemory& net) { return net.ledger.total_bytes(); });
  return fmt::format("{}: {} ({} bytes)\n\n{}{}", printable(report.title()), format_bytes(total), with_commas(total),
                     table.to_string(),
                     report.nets().size() > 1 ? "  The nets share their weights, and take turns in one arena.\n" : "");
}

std::string peak_section(const NetMemory& memory, bool all_tensors) {
  constexpr size_t kShown = 6;
  const Plan& plan = *memory.plan;
  if (plan.program.ops.empty()) return {};
  const std::vector<const LedgerEntry*> alive = memory.entries_at_peak();
  AlignedColumns table("><<<");
  int64_t hidden_bytes = 0;
  for (size_t i = 0; i < alive.size(); ++i) {
    const LedgerEntry& entry = *alive[i];
    if (i >= kShown && !all_tensors) {
      hidden_bytes += entry.bytes;
      continue;
    }
    table.add_row({format_bytes(entry.bytes), plan.program.layer_name(entry.layer), entry.what,
                   fmt::format("{} {}", name_of(entry.dtype), entry.shape.to_string())});
  }
  if (hidden_bytes > 0) {
    table.add_row({format_bytes(hidden_bytes), "", fmt::format("{} more; see --layers", alive.size() - kShown)});
  }
  const Op& op = plan.program.ops[plan.peak_op];
  return fmt::format("\nThe peak is at op {} of the {} net's {}: {} of '{}'. Alive then, by layer:\n{}", plan.peak_op,
                     memory.net->options().name, plan.program.ops.size(), stage_name(op),
                     printable(plan.program.layer_name(op.layer)), table.to_string());
}

std::string caffe_section(const MemoryReport& report) {
  SideBySide table(report);
  const std::vector<CaffeEstimate::Item> items = report.caffe().items();
  for (size_t i = 0; i < items.size(); ++i) {
    table.add_row(items[i].name, items[i].bytes, [&](const NetMemory& net) { return net.caffe.items()[i].bytes; });
  }
  table.add_row("Total, estimated", report.caffe().total_bytes(),
                [](const NetMemory& net) { return net.caffe.total_bytes(); });
  return fmt::format("\n{}\nAn estimate of what Caffe would allocate:\n{}", report.caffe_sentence(), table.to_string());
}

std::string layers_section(const NetMemory& memory) {
  AlignedColumns table("<<<>>>>");
  table.add_row({"layer", "type", "top", "state", "kept", "at the peak", "workspace"});
  for (const LayerMemory& layer : memory.layers) {
    table.add_row({layer.name, layer.type, layer.top_shape, size_or_dash(layer.state_bytes),
                   size_or_dash(layer.kept_bytes), size_or_dash(layer.peak_bytes),
                   size_or_dash(layer.workspace_bytes)});
  }
  return fmt::format("\nThe layers of the {} net:\n{}", memory.net->options().name, table.to_string());
}

}  // namespace

std::string to_text(const MemoryReport& report, bool all_layers) {
  std::string text = parts_section(report);
  if (report.budget()) text += "\n" + report.budget_sentence() + "\n";
  if (const std::string unknown = report.host_layers_sentence(); !unknown.empty()) {
    text += "\n" + unknown + "\n";
  }
  text += peak_section(report.largest_net(), all_layers) + caffe_section(report);
  for (const NetMemory& memory : report.nets()) {
    if (all_layers) text += layers_section(memory);
  }
  return text;
}

}  // namespace cortado

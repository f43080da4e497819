// The memory report as JSON, whose keys are a promise, and as the data of a page, whose keys are not.

#include <nlohmann/json.hpp>

#include "report/html_page.h"
#include "report/memory/memory_report.h"

namespace cortado {
namespace {

using Json = nlohmann::json;

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json json_of(const Ledger& ledger) {
  Json parts;
  for (const Part part : kParts) parts[key_of(part)] = ledger[part];
  return parts;
}

Json json_of(const std::vector<LayerMemory>& layers) {
  Json rows = Json::array();
  for (const LayerMemory& layer : layers) {
    rows.push_back({{"name", layer.name},
                    {"type", layer.type},
                    {"state_bytes", layer.state_bytes},
                    {"kept_bytes", layer.kept_bytes},
                    {"peak_bytes", layer.peak_bytes},
                    {"workspace_bytes", layer.workspace_bytes}});
  }
  return rows;
}

Json json_of(const NetMemory& memory, bool all_layers) {
  const Net& net = *memory.net;
  Json blobs = Json::object();
  for (const Blob& blob : net.blobs()) {
    if (!blob.name.empty()) blobs[blob.name] = blob.shape.to_vector();
  }
  Json json = {{"phase", net.training() ? "TRAIN" : "TEST"},
               {"memory_required_for_data", net.memory_required_for_data()},
               {"parameters", net.parameter_count()},
               {"blobs", std::move(blobs)},
               {"parts", json_of(memory.ledger)}};
  if (all_layers) json["layers"] = json_of(memory.layers);
  return json;
}

// For the page. Ops and tensors are arrays and not objects, since there are thousands.
Json drawing_of(const NetMemory& memory) {
  const Plan& plan = *memory.plan;
  Json layers = json_of(memory.layers);
  for (size_t i = 0; i < memory.layers.size(); ++i) layers[i]["top"] = memory.layers[i].top_shape;
  Json steps = Json::array();
  for (const Op& op : plan.program.ops) steps.push_back(Json::array({op.layer, stage_name(op), op_name(op)}));
  Json tensors = Json::array();
  for (const LedgerEntry& entry : memory.entries) {
    if (entry.is_state()) continue;
    tensors.push_back(
        Json::array({key_of(entry.part), entry.layer, entry.what,
                     fmt::format("{} {}", name_of(entry.dtype), entry.shape.to_string()), entry.bytes,
                     entry.placement.offset, entry.placement.first, entry.placement.last, entry.first_counted_op()}));
  }
  return {{"name", memory.net->options().name}, {"parts", json_of(memory.ledger)}, {"arena", plan.arena_bytes},
          {"peak_step", plan.peak_op},          {"layers", std::move(layers)},     {"steps", std::move(steps)},
          {"tensors", std::move(tensors)}};
}

}  // namespace

std::string to_json(const MemoryReport& report, bool all_layers) {
  Json json = {{"total_bytes", report.plan().total_bytes()},
               {"parts", json_of(report.ledger())},
               {"arena_bytes", report.plan().arena_bytes},
               {"peak_live_bytes", report.peak_live_bytes()}};
  for (const CaffeEstimate::Item& item : report.caffe().items()) json["caffe_estimate"][item.key] = item.bytes;
  if (const auto& budget = report.budget()) {
    json["budget"] = {{"bytes", budget->bytes},
                      {"fits", budget->fits},
                      {"largest_batch", budget->largest_batch},
                      {"is_estimate", budget->is_estimate}};
  }
  if (!report.host_layers().empty()) json["host_layers"] = report.host_layers();
  for (const NetMemory& memory : report.nets()) json["nets"].push_back(json_of(memory, all_layers));
  return dump(json) + "\n";
}

std::string to_html(const MemoryReport& report) {
  Json data = {{"title", report.title()},
               {"total", report.plan().total_bytes()},
               {"budget", report.budget_sentence()},
               {"host_layers", report.host_layers_sentence()},
               {"caffe_sentence", report.caffe_sentence()},
               {"largest_net", &report.largest_net() - report.nets().data()}};
  for (const Part part : kParts) {
    data["parts"].push_back({{"key", key_of(part)}, {"name", name_of(part)}, {"bytes", report.ledger()[part]}});
  }
  for (const CaffeEstimate::Item& item : report.caffe().items()) {
    data["caffe"].push_back({{"name", item.name}, {"bytes", item.bytes}});
  }
  for (const NetMemory& memory : report.nets()) data["nets"].push_back(drawing_of(memory));
  return html_page(Page::kMemory, "Memory of " + report.title(), dump(data));
}

}  // namespace cortado

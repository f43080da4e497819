// The data of the page of `cortado report`.

#include <nlohmann/json.hpp>

#include "report/html_page.h"
#include "report/runs/run_log.h"

namespace cortado {
namespace {

using Json = nlohmann::json;

// A value that is not finite becomes null. `net` is empty for the train net.
void add_series(Json& all, const char* kind, const std::string& name, const std::string& net, const LogSeries& series) {
  if (series.empty()) return;
  std::vector<int64_t> iterations;
  std::vector<double> seconds, values;
  for (const LogPoint& point : series) {
    iterations.push_back(point.iteration);
    seconds.push_back(std::round(point.seconds * 1000) / 1000);
    values.push_back(point.value);
  }
  all.push_back({{"kind", kind},
                 {"name", name},
                 {"test", net},
                 {"iterations", iterations},
                 {"seconds", seconds},
                 {"values", values}});
}

void add_net(Json& all, const std::string& name, const LoggedNet& net) {
  add_series(all, "loss", "Loss", name, net.loss);
  for (const auto& [output, series] : net.outputs) add_series(all, "output", output, name, series);
}

}  // namespace

std::string to_html(const std::vector<LoggedRun>& runs) {
  Json data = Json::array();
  for (const LoggedRun& run : runs) {
    Json series = Json::array();
    add_net(series, "", run.train);
    for (const auto& [number, net] : run.tests) {
      add_net(series, number == 0 ? "test" : "test #" + std::to_string(number), net);
    }
    add_series(series, "rate", "Learning rate", "", run.rate);
    data.push_back({{"name", run.name}, {"series", std::move(series)}});
  }
  return html_page(Page::kRuns, runs.size() == 1 ? runs[0].name : "Training runs",
                   data.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace cortado

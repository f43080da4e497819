// The data of the page of `cortado report`.

#include <nlohmann/json.hpp>

#include "measure/model_review.h"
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

std::string data_url(const std::string& jpeg) {
  std::string url = jpeg.empty() ? "" : "data:image/jpeg,";
  for (const char byte : jpeg) url += fmt::format("%{:02x}", static_cast<unsigned char>(byte));
  return url;
}

// Of the matrix, only the cells that are not 0, each as label, prediction and count.
Json review_data(const ModelReview& review) {
  Json cells = Json::array(), mistakes = Json::array();
  for (size_t label = 0; label < review.counts.size(); ++label) {
    for (size_t predicted = 0; predicted < review.counts[label].size(); ++predicted) {
      if (const int64_t count = review.counts[label][predicted]; count > 0) cells.push_back({label, predicted, count});
    }
  }
  for (const Mistake& mistake : review.worst) {
    mistakes.push_back({{"record", mistake.record},
                        {"file", mistake.file},
                        {"label", mistake.label},
                        {"predicted", mistake.predicted},
                        {"label_probability", mistake.label_probability},
                        {"predicted_probability", mistake.predicted_probability},
                        {"picture", data_url(mistake.jpeg)}});
  }
  return {{"model", review.model},       {"records", review.records}, {"classes", review.counts.size()},
          {"names", review.class_names}, {"cells", std::move(cells)}, {"mistakes", std::move(mistakes)}};
}

}  // namespace

std::string to_html(const std::vector<LoggedRun>& runs, const ModelReview* review) {
  Json data = Json::array();
  for (const LoggedRun& run : runs) {
    Json series = Json::array();
    add_net(series, "", run.train);
    for (const auto& [number, net] : run.tests) {
      add_net(series, number == 0 ? "test" : "test #" + std::to_string(number), net);
    }
    add_series(series, "rate", "Learning rate", "", run.rate);
    data.push_back({{"name", run.name}, {"series", std::move(series)}});
    if (const auto& best = run.best)
      data.back()["best"] = {{"iteration", best->iteration}, {"name", best->name}, {"value", best->value}};
  }
  const Json page = {{"runs", std::move(data)}, {"review", review != nullptr ? review_data(*review) : Json()}};
  const std::string title = runs.size() == 1                    ? runs[0].name
                            : runs.empty() && review != nullptr ? review->model
                                                                : "Training runs";
  return html_page(Page::kRuns, title, page.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace cortado

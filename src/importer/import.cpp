#include "importer/import.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/input_file.h"
#include "base/limits.h"
#include "cortado/error.h"
#include "formats/file_kind.h"
#include "importer/input_sizes.h"
#include "importer/net_writer.h"

namespace cortado::importer {
namespace {

using Batch = Draft::Batch;

// Protocol Buffers reads no more.
constexpr int64_t kMaxModelBytes = INT32_MAX;

// Turns away what is plainly no model, before it is read whole.
void check_kind(std::string_view start, const std::string& path) {
  const std::string kind = describe_content(start);
  // No field has the number 0, and a tiny model may look like text.
  if (kind == "an ONNX model" || kind == "text" || (kind == "binary data" && start[0] != '\0')) return;
  throw UserError(Location{path}, "expected an ONNX model, but this file is {}", kind);
}

// As `cortado export` stores them. Another program may use the key for something else.
std::vector<std::string> class_names_in(const std::map<std::string, std::string>& metadata) {
  const auto found = metadata.find("class_names");
  if (found == metadata.end() || std::ssize(found->second) > limits::kMaxPrototxtBytes) return {};
  const auto names = nlohmann::json::parse(found->second, nullptr, /*allow_exceptions=*/false);
  const auto is_name = [](const nlohmann::json& name) { return name.is_string(); };
  if (!names.is_array() || !std::all_of(names.begin(), names.end(), is_name)) return {};
  return names.get<std::vector<std::string>>();
}

// Finds the translation that leaves the most sizes free.
class Importer {
 public:
  Importer(const Graph& graph, const ImportOptions& options) : graph_(graph), sizes_(graph.inputs, options.shapes) {}

  ImportedModel run() {
    try {
      if (!sizes_.batch_is_open() || !try_open_batch()) translate_at_one_size();
    } catch (const UserError& error) {
      if (!sizes_.has_guesses()) throw;
      throw error.hint(
          fmt::format("the model leaves sizes open, and was tried with {}; --shape gives others", inputs_as_flag()));
    }
    if (request_.batch != Batch::kFixed) check_open_sizes();

    // With a free batch, the shapes of the steps are those of one sample.
    const bool by_sample = request_.batch == Batch::kBySample;
    const std::vector<Shape> inputs = by_sample ? sizes_.shapes(sizes_.usual_batch()) : request_.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) model_.inputs.push_back({graph_.inputs[i].name, inputs[i]});
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Shape& shape = translation_.steps[translation_.outputs[i]].top;
      model_.outputs.push_back({graph_.outputs[i], by_sample ? shape.with(0, shape[0] * inputs[0][0]) : shape});
    }
    model_.batch_is_free = request_.batch != Batch::kFixed;
    model_.metadata = graph_.metadata;
    model_.weights.class_names = class_names_in(graph_.metadata);
    write_steps(translation_, model_);
    return std::move(model_);
  }

 private:
  void adopt(const TranslationRequest& request) {
    translation_ = translate(graph_, request);
    request_ = request;
  }

  // Whether the model gives the same net for these inputs.
  bool holds_for(std::vector<Shape> inputs) const {
    try {
      return are_same_net(translation_, translate(graph_, {request_.batch, std::move(inputs)}));
    } catch (const UserError&) {
      return false;
    } catch (const SamplesMeet&) {
      return false;
    }
  }

  // A batch of 1 would hide which axes it is in. Returns false if the model is to be taken at one size.
  bool try_open_batch() {
    for (const Batch batch : {Batch::kBySample, Batch::kAsStated}) {
      try {
        adopt({batch, sizes_.shapes(2)});
        if (holds_for(sizes_.shapes(3))) return true;
        obstacle_ = "the model computes with it";
      } catch (const SamplesMeet& meeting) {
        obstacle_ = describe(meeting);
      } catch (const UserError&) {
        // Either it fails for a batch of 1 too, or it holds that size in a constant and only claims to take others.
        return false;
      }
    }
    return false;
  }

  void translate_at_one_size() {
    const std::vector<Shape> inputs = sizes_.shapes(sizes_.usual_batch());
    try {
      if (obstacle_.empty()) return adopt({Batch::kBySample, inputs});
    } catch (const SamplesMeet& meeting) {
      obstacle_ = describe(meeting);
    }
    try {
      adopt({Batch::kFixed, inputs, std::vector<bool>(inputs.size(), true)});
    } catch (const SamplesMeet& meeting) {
      throw UserError("{}: its inputs do not fit together", meeting.where);
    }
    model_.warnings.push_back(
        fmt::format("The batch size is not free, because {}. The net takes only {}.", obstacle_, inputs_as_flag()));
  }

  static std::string describe(const SamplesMeet& meeting) {
    const bool is_port = meeting.where.starts_with("input") || meeting.where.starts_with("output");
    return meeting.where + (is_port ? " does not start with the batch" : " works across the samples");
  }

  // Shape arithmetic is folded, so a net that depends on an open size must refuse every other.
  void check_open_sizes() {
    const std::vector<bool> open = sizes_.have_open_sizes();
    if (std::ranges::count(open, true) == 0) return;
    const int64_t batch = sizes_.shapes(2) == request_.inputs ? 2 : sizes_.usual_batch();
    if (holds_for(sizes_.shapes(batch, /*larger=*/true))) return;
    adopt({request_.batch, request_.inputs, open});
    if (!sizes_.has_guesses()) return;
    model_.warnings.push_back(fmt::format(
        "The model takes inputs of several sizes, but the net can take only one for each sample. It was made for {}; "
        "import it again with --shape for another.",
        inputs_as_flag()));
  }

  std::string inputs_as_flag() const {
    const std::vector<Shape> shapes = sizes_.shapes(sizes_.usual_batch());
    std::string text;
    for (size_t i = 0; i < shapes.size(); ++i) {
      text += fmt::format("{}{}:{}", i == 0 ? "" : ",", graph_.inputs[i].name, shapes[i].to_string());
    }
    return text;
  }

  const Graph& graph_;
  InputSizes sizes_;
  TranslationRequest request_;
  Translation translation_;
  std::string obstacle_;  // to a free batch
  ImportedModel model_;
};

}  // namespace

ImportedModel import_onnx_bytes(std::string_view bytes, const std::string& path, const ImportOptions& options) {
  try {
    const Graph graph = parse_graph(bytes, std::filesystem::path(path).parent_path().string());
    check_operators(graph);
    ImportedModel model = Importer(graph, options).run();
    model.weights.net_name = std::filesystem::path(path).stem().string();
    model.net.set_name(model.weights.net_name);
    return model;
  } catch (const UserError& error) {
    throw error.at({path});
  }
}

ImportedModel import_onnx(const std::string& path, const ImportOptions& options) {
  if (is_plain_file(path)) check_kind(read_file_start(path, kContentSampleBytes), path);
  return import_onnx_bytes(read_file(path, kMaxModelBytes), path, options);
}

}  // namespace cortado::importer

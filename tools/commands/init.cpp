#include <glog/logging.h>

#include <filesystem>

#include "backends/backend.h"
#include "base/limits.h"
#include "command.h"
#include "deploy_flags.h"
#include "job_flags.h"
#include "output_paths.h"
#include "project/project_files.h"
#include "report/text.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;

std::string for_shell(const std::string& word) {
  constexpr const char* kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:@";
  if (word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

SplitOptions split_options(const Arguments& arguments) {
  SplitOptions options{.reading = {.root = arguments.text("root"),
                                   .image_column = arguments.text("image_column"),
                                   .label_columns = arguments.list("label_column"),
                                   .label_separator = arguments.text("label_separator")},
                       .validation_share = arguments.number("validation"),
                       .share_is_given = arguments.has("validation"),
                       .seed = static_cast<uint64_t>(arguments.integer("seed", 0))};
  if (!(options.validation_share > 0 && options.validation_share < 1)) {
    throw UserError("--validation is a share between 0 and 1, such as 0.2");
  }
  if (arguments.is_on("regression")) {
    if (arguments.has("label_separator")) throw UserError("--label_separator cannot go with --regression");
    options.reading.use = ImageSetReading::Use::kValues;
  }
  return options;
}

PretrainedModel read_model(const Arguments& arguments) {
  const JobOptions choices = net_choices(arguments);
  DeployOptions options{.level = choices.level, .stages = choices.stages, .shapes = choices.shapes};
  read_preprocessing_flags(arguments, options);
  PretrainedModel model = read_pretrained_model(arguments.required("from"), arguments.text("weights"), options);
  if (arguments.has("size")) {
    const int side = static_cast<int>(arguments.integer("size", 1, limits::kMaxImageSide));
    model.input.set_size({side, side});
  }
  return model;
}

void print_summary(const PhotoSplit& photos, const std::string& preprocessing, const fs::path& folder) {
  constexpr size_t kNamesShown = 8;
  std::string names;
  for (size_t i = 0; i < std::min(photos.names.size(), kNamesShown); ++i)
    names += (i > 0 ? ", " : "") + photos.names[i];
  const char* kind = photos.task == PhotoTask::kClassify ? "Classes"
                     : photos.task == PhotoTask::kTag    ? "Tags"
                                                         : "Values";
  fmt::print("{:<15}{}: {}{}\n", kind, photos.names.size(), printable(names),
             photos.names.size() > kNamesShown ? ", ..." : "");
  fmt::print("{:<15}{} to train on, {} {}\n", "Photos", photos.training.size(), photos.validation.size(),
             photos.was_divided ? "in the validation folder" : "held out for validation");
  fmt::print("{:<15}{}\n", "Preprocessing", preprocessing);
  const auto path = [&](const char* name) { return for_shell(folder / name); };
  fmt::print(R"(
Wrote {1} and {0}. Next:

  cortado train --solver={0} --resume
  cortado report --solver={0} --output={5}
  cortado predict --model={1} --weights={2} {4}
  cortado export --model={1} --weights={2} --output={3}
)",
             path(kProjectSolver), path(kProjectNet), path(kProjectBestModel), path("model.onnx"),
             for_shell(photos.root + photos.validation[0].name), path("report.html"));
}

void run(const Arguments& arguments) {
  const std::string& output = arguments.required("output");
  const SplitOptions splitting = split_options(arguments);
  const auto count = [&](const char* flag) {
    return arguments.has(flag) ? static_cast<int>(arguments.integer(flag, 1)) : 0;
  };
  ProjectOptions options{.folder = (fs::absolute(output) / "").string(),
                         .batch_size = count("batch_size"),
                         .epochs = count("epochs"),
                         .seed = splitting.seed};
  std::error_code error;
  if (const fs::path real = fs::weakly_canonical(options.folder, error); !error) options.folder = real / "";
  check_project_folder(options.folder);

  const PretrainedModel model = read_model(arguments);
  const PhotoInput& input = model.input;
  LOG_IF(WARNING, model.input_is_assumed)
      << "The model's files do not tell how its input is prepared, so the usual steps are assumed: " << describe(input)
      << ". If it was trained otherwise, change transform_param in both data layers.";
  Backbone backbone = cut_off_head(model);
  const PhotoSplit photos = split_photos(arguments.positional(0), splitting);
  options.has_gpu = count_cuda_devices() > 0;
  make_folder(options.folder);
  write_project(photos, input, std::move(backbone), options);
  print_summary(photos, describe(input), output);
}

const RegisterCommand kInit(
    {.name = "init",
     .summary = "Set up the fine-tuning of a pretrained model on your photos",
     .usage = "PHOTOS --from=MODEL --output=FOLDER [FLAGS]",
     .details =
         "PHOTOS is a folder with a folder for each class, one with such folders in train/ and val/, or a list or CSV\n"
         "file. MODEL is an ONNX file, a folder from timm or of a transformers ViT, or a Caffe model. It writes a net\n"
         "and a solver, and replaces no file. Training then leaves FOLDER/best.caffemodel.",
     .flags = {{"from", "MODEL", "The pretrained classifier"},
               {"weights", "FILE", "Its weights, if MODEL is a prototxt"},
               {"output", "FOLDER", "Where the files go"},
               {"validation", "SHARE", "How much of each class is held out", "0.2"},
               {"seed", "N", "Decides that choice, and the training run", "0"},
               {"epochs", "N", "How long to train (default: 10, or up to 30 for few photos)"},
               {"batch_size", "N", "Photos in each step (default: 32)"},
               {"size", "N", "The side of the net's input, in place of the model's own"},
               {"root", "FOLDER", "Where the photos of a list are"},
               {"image_column", "TITLE", "The column of a CSV file that names the photos"},
               {"label_column", "A[,B]", "The columns that hold the labels"},
               {"label_separator", "TEXT", "What stands between a photo's several classes"},
               {"regression", "", "Take whole numbers as values to predict, and not as classes"},
               shape_flag(),
               {"level", "N", "The level that the rules of a prototxt see"},
               {"stage", "A[,B]", "The stages that they see"},
               {"resize", "HxW", "The size of the photos before the centre is cropped"},
               {"mean_file", "FILE", "The mean image of a Caffe model"},
               {"mean_value", "A,B,C", "Mean values, in place of the model's own"},
               {"scale", "X", "What to multiply by after that, in place of its scale and deviation"}},
     .least_positional = 1,
     .most_positional = 1,
     .run = run});

}  // namespace
}  // namespace cortado

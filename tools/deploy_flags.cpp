#include "deploy_flags.h"

#include <charconv>
#include <cmath>

#include "base/limits.h"
#include "job_flags.h"

namespace cortado {
namespace {

Extent parse_extent(const std::string& text) {
  const size_t cross = text.find('x');
  const auto side = [](const std::string& digits) {
    return static_cast<int>(parse_integer(digits, "a side in --resize", 1, limits::kMaxImageSide));
  };
  return {side(text.substr(0, cross)), side(cross == std::string::npos ? text : text.substr(cross + 1))};
}

float parse_float(const std::string& text, const char* flag) {
  float value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) {
    throw UserError("--{} has '{}', which is not a number", flag, text);
  }
  return value;
}

}  // namespace

std::vector<Flag> with_deploy_flags(std::vector<Flag> own) {
  own.insert(own.end(),
             {shape_flag(),
              {"preprocess", "", "--preprocess=false leaves out the crop, the mean and the scale", "true"},
              {"resize", "HxW", "The size of the images before the centre is cropped"},
              {"mean_file", "FILE", "A mean image to subtract, in place of the net's own mean"},
              {"mean_value", "B,G,R", "Mean values in the net's order of channels, in place of the net's own mean"},
              {"scale", "X", "What to multiply by after that, in place of the net's own scale"}});
  return own;
}

DeployOptions deploy_options(const Arguments& arguments, const JobOptions& job) {
  DeployOptions options{.level = job.level,
                        .stages = job.stages,
                        .shapes = job.shapes,
                        .batch_size = job.batch_size,
                        .preprocess = arguments.is_on("preprocess")};
  for (const char* flag : {"resize", "mean_file", "mean_value", "scale"}) {
    if (!options.preprocess && arguments.has(flag)) throw UserError("--{} cannot go with --preprocess=false", flag);
  }
  read_preprocessing_flags(arguments, options);
  return options;
}

void read_preprocessing_flags(const Arguments& arguments, DeployOptions& options) {
  options.mean_file = arguments.text("mean_file");
  if (arguments.has("mean_file") && arguments.has("mean_value"))
    throw UserError("--mean_value cannot go with --mean_file");
  if (arguments.has("resize")) options.resize = parse_extent(arguments.text("resize"));
  for (const std::string& value : arguments.list("mean_value"))
    options.mean_values.push_back(parse_float(value, "mean_value"));
  if (arguments.has("scale")) options.scale = parse_float(arguments.text("scale"), "scale");
}

}  // namespace cortado

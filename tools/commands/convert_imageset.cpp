#include "image_set_flags.h"
#include "progress_bar.h"

namespace cortado {
namespace {

void run(const Arguments& arguments) {
  ProgressBar progress;
  convert_imageset(image_set_options(arguments), std::ref(progress));
}

const RegisterCommand kConvertImageset({
    .name = "convert_imageset",
    .summary = "Make a database from a list of images and their labels",
    .usage = "[FLAGS] ROOT/ LIST DB",
    .details = "Each line of LIST is an image's name under ROOT, a space, and the number of its class.\n"
               "DB must not exist. An image that cannot be read stops the conversion.",
    .flags = with_image_set_flags({}),
    .least_positional = 3,
    .most_positional = 3,
    .run = run,
});

}  // namespace
}  // namespace cortado

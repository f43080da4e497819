#include "command.h"
#include "data/converters.h"
#include "progress_bar.h"

namespace cortado {
namespace {

void run(const Arguments& arguments) {
  ProgressBar progress;
  convert_mnist(arguments.positional(0), arguments.positional(1), arguments.positional(2),
                parse_database_kind(arguments.text("backend")), std::ref(progress));
}

const RegisterCommand kConvertMnistData({
    .name = "convert_mnist_data",
    .summary = "Make a database from images and labels in MNIST's format",
    .usage = "[--backend=lmdb] IMAGES LABELS DB",
    .details = "IMAGES and LABELS are idx files, plain or gzipped. DB must not exist.",
    .flags = {{"backend", "KIND", "lmdb or leveldb", "lmdb"}},
    .least_positional = 3,
    .most_positional = 3,
    .run = run,
});

}  // namespace
}  // namespace cortado

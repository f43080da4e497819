#include "command.h"
#include "data/converters.h"
#include "progress_bar.h"

namespace cortado {
namespace {

void run(const Arguments& arguments) {
  const DatabaseKind kind = parse_database_kind(arguments.positional().size() > 2 ? arguments.positional(2) : "lmdb");
  ProgressBar progress;
  convert_cifar(arguments.positional(0), arguments.positional(1), kind, std::ref(progress));
}

const RegisterCommand kConvertCifarData({
    .name = "convert_cifar_data",
    .summary = "Make databases from the binary version of CIFAR-10",
    .usage = "IN_DIR OUT_DIR [lmdb|leveldb]",
    .details = "Reads data_batch_1.bin to data_batch_5.bin and test_batch.bin in IN_DIR, and writes\n"
               "cifar10_train_lmdb and cifar10_test_lmdb (or _leveldb) in OUT_DIR.",
    .least_positional = 2,
    .most_positional = 3,
    .run = run,
});

}  // namespace
}  // namespace cortado

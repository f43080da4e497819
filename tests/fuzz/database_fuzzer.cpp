// Any bytes, taken as a Datum, as an AnnotatedDatum and as an LMDB of Datums, are either refused with a UserError or
// read.
#include <sys/mman.h>
#include <unistd.h>

#include "cortado/error.h"
#include "formats/databases/annotated_datum.h"
#include "formats/databases/database.h"
#include "formats/databases/datum.h"

namespace {

void check_round_trip(std::string_view record) {
  std::string written;
  try {
    written = cortado::serialize_datum(cortado::parse_datum(record));
  } catch (const cortado::UserError&) {
    return;
  }
  CORTADO_ASSERT(cortado::serialize_datum(cortado::parse_datum(written)) == written);
}

void check_boxes_survive(std::string_view record) {
  cortado::AnnotatedDatumView read;
  try {
    read = cortado::parse_annotated_datum(record);
  } catch (const cortado::UserError&) {
    return;
  }
  const std::string written = cortado::serialize_annotated_datum(read);
  CORTADO_ASSERT(cortado::parse_annotated_datum(written).boxes.size() == read.boxes.size());
}

void read_as_lmdb(std::string_view bytes) {
  static const int kFile = memfd_create("lmdb", 0);
  CORTADO_ASSERT(ftruncate(kFile, 0) == 0 && pwrite(kFile, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  try {
    const auto database = cortado::open_database("/proc/self/fd/" + std::to_string(kFile));
    std::string buffer;
    for (int64_t i = 0; database->has(i); ++i) {
      cortado::describe_record(*database, "input", i);
      check_round_trip(database->value(i, buffer));
    }
  } catch (const cortado::UserError&) {
    return;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  check_round_trip(bytes);
  check_boxes_survive(bytes);
  read_as_lmdb(bytes);
  return 0;
}

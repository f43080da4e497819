#include "report/runs/event_file.h"

#include <glog/logging.h>

#include <bit>
#include <chrono>
#include <cstring>
#include <filesystem>

#include "cortado/error.h"
#include "formats/wire.h"
#include "report/text.h"

namespace cortado {
namespace {

// Field numbers of TensorFlow's messages Event, Summary, Summary.Value and SessionLog.
constexpr int kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;
constexpr int kValue = 1;
constexpr int kTag = 1, kSimpleValue = 2;
constexpr int kStatus = 1, kStatusStart = 1;

template <typename Number>
std::string bytes_of(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

template <typename Real>
std::string real_field(int number, Real value) {
  const wire::Type type = sizeof(Real) == 4 ? wire::Type::kFixed32 : wire::Type::kFixed64;
  return wire::varint(number << 3 | static_cast<int>(type)) + bytes_of(value);
}

// The bytes, then their CRC-32C, rotated and offset as the record format asks.
std::string with_checksum(const std::string& bytes) {
  constexpr uint32_t kPolynomial = 0x82F63B78, kOffset = 0xA282EAD8;
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * kPolynomial);
  }
  return bytes + bytes_of<uint32_t>(std::rotr(~crc, 15) + kOffset);
}

double now() { return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(); }

}  // namespace

// TensorBoard reads a folder's files in the order of their names.
EventFile::EventFile(const std::string& folder)
    : path_(fmt::format("{}/events.out.tfevents.{:.6f}.cortado", folder, now())), file_(nullptr, std::fclose) {
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (!problem) file_.reset(std::fopen(path_.c_str(), "wbxe"));
  if (!file_) {
    throw UserError("cannot write metrics in '{}': {}", folder, problem ? problem.message() : std::strerror(errno));
  }
  append(0, wire::bytes_field(kFileVersion, "brain.Event:2"));
}

void EventFile::start_at(int64_t step) {
  append(step, wire::bytes_field(kSessionLog, wire::integer_field(kStatus, kStatusStart)));
}

void EventFile::write(int64_t step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += wire::bytes_field(kValue, wire::bytes_field(kTag, printable(tag)) + real_field(kSimpleValue, value));
  }
  append(step, wire::bytes_field(kSummary, summary));
}

void EventFile::append(int64_t step, const std::string& payload) {
  if (!file_) return;
  const std::string event = real_field(kWallTime, now()) + wire::integer_field(kStep, step) + payload;
  const std::string record = with_checksum(bytes_of<uint64_t>(event.size())) + with_checksum(event);
  if (std::fwrite(record.data(), record.size(), 1, file_.get()) == 1 && std::fflush(file_.get()) == 0) return;
  LOG(WARNING) << "Cannot write " << path_ << ": " << std::strerror(errno) << ". The run goes on without metrics.";
  file_.reset();
}

}  // namespace cortado

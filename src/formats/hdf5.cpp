#include "formats/hdf5.h"

#include <hdf5.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "base/suggest.h"
#include "cortado/error.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

constexpr int64_t kMaxStringBytes = int64_t{1} << 20;

std::recursive_timed_mutex& library_mutex() {
  static std::recursive_timed_mutex instance;
  return instance;
}

std::atomic<int64_t> wait_limit{INT64_MAX};  // in milliseconds

// Held around every use of the library.
class LibraryLock {
 public:
  LibraryLock() : lock_(library_mutex()) {
    // Its clean-up at exit would race with threads that still read.
    [[maybe_unused]] static const herr_t once = H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // per thread, in some builds
  }

 private:
  std::lock_guard<std::recursive_timed_mutex> lock_;
};

// An identifier of any kind, or a negative one after a failure, which makes later calls fail too.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

// Throws with the innermost entry of the library's error stack.
void check(int64_t status, const std::string& path, const char* action, const std::string& name = "") {
  if (status >= 0) return;
  std::string cause = "unknown cause";
  const auto keep_first = [](unsigned depth, const H5E_error2_t* entry, void* text) -> herr_t {
    if (depth == 0 && entry->desc != nullptr) *static_cast<std::string*>(text) = entry->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  const bool is_too_new = cause.find("version number") != std::string::npos;
  throw UserError(Location{path}, "cannot {} {}this HDF5 file: {}", action,
                  name.empty() ? "" : fmt::format("'{}' in ", name), cause)
      .hint(is_too_new
                ? fmt::format("it may be in a newer format than this HDF5 library, {}.{}, reads; in h5py, save it "
                              "without the argument libver",
                              H5_VERS_MAJOR, H5_VERS_MINOR)
                : "");
}

hid_t open_dataset(const Hdf5Reader& reader, hid_t file, const std::string& name) {
  if (!reader.has(name)) {
    std::vector<std::string> names = reader.list();
    constexpr size_t kMostListed = 20;
    throw UserError(Location{reader.path()}, "this HDF5 file has no dataset named '{}'", name)
        .hint(names.size() <= kMostListed ? did_you_mean_or_list(name, names) : did_you_mean(name, names));
  }
  const hid_t dataset = H5Dopen2(file, name.c_str(), H5P_DEFAULT);
  check(dataset, reader.path(), "open the dataset", name);
  return dataset;
}

// The library's own message speaks only of its folder of plug-ins.
void check_read(herr_t status, hid_t dataset, const std::string& path, const std::string& name) {
  if (status >= 0) return;
  const hid_t errors = H5Eget_current_stack();  // which the next calls would clear
  std::string missing;
  {
    const Handle options(H5Dget_create_plist(dataset));
    for (int i = 0; i < H5Pget_nfilters(options); ++i) {
      char text[64] = {};
      const H5Z_filter_t filter = H5Pget_filter2(options, i, nullptr, nullptr, nullptr, sizeof text, text, nullptr);
      if (filter >= 0 && H5Zfilter_avail(filter) <= 0) missing = text[0] != 0 ? text : std::to_string(filter);
    }
  }
  H5Eset_current_stack(errors);
  if (missing.empty()) check(status, path, "read", name);
  throw UserError(Location{path}, "the dataset '{}' is compressed with '{}', which this HDF5 library cannot read", name,
                  missing)
      .hint("save it with gzip or without compression, or name a folder with that filter in HDF5_PLUGIN_PATH");
}

// Reads a whole dataset, converted to `type`.
template <typename Values>
Values read_whole(const Hdf5Reader& reader, hid_t file, const std::string& name, hid_t type) {
  const int64_t count = reader.shape(name).count();
  const Handle dataset(open_dataset(reader, file, name));
  // Deflate shrinks by about 1000 at best, so a damaged size is known before memory is taken for it.
  const bool plausible = count < (1 << 24) || static_cast<uint64_t>(count) / 2048 <= H5Dget_storage_size(dataset);
  if (count > Shape::kMaxCount || !plausible) {
    throw UserError(Location{reader.path()}, "the dataset '{}' claims {} values, more than it or a blob can hold", name,
                    count);
  }
  Values values(count, 0);
  if (count > 0)
    check_read(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()), dataset, reader.path(), name);
  return values;
}

hid_t link_options() {
  const hid_t options = H5Pcreate(H5P_LINK_CREATE);
  H5Pset_create_intermediate_group(options, 1);
  return options;
}

bool exists(hid_t file, const std::string& name) { return H5Lexists(file, name.c_str(), H5P_DEFAULT) > 0; }

// Only chunks can have a checksum. A scalar has none, so it goes into its header, which has one too.
void add_checksum(hid_t options, const Shape& shape) {
  constexpr int64_t kMostChunkValues = 1 << 20;
  if (shape.rank() == 0 || shape.count() == 0) {
    H5Pset_layout(options, H5D_COMPACT);
    return;
  }
  std::vector<hsize_t> chunk(shape.dims().begin(), shape.dims().end());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    // Chunks of one size, since the last is stored whole.
    const int64_t most = std::max<int64_t>(kMostChunkValues / shape.count(axis + 1, shape.rank()), 1);
    const int64_t pieces = (shape[axis] + most - 1) / most;
    chunk[axis] = (shape[axis] + pieces - 1) / pieces;
  }
  H5Pset_chunk(options, shape.rank(), chunk.data());
  H5Pset_fletcher32(options);
  // The index of the chunks has no checksum. If it loses a chunk, the values must not pass for zeros.
  const float missing = NAN;
  H5Pset_fill_value(options, H5T_NATIVE_FLOAT, &missing);
}

void write_dataset(hid_t file, const std::string& path, const std::string& name, const Shape& shape, hid_t type,
                   const void* values, bool with_checksum = false) {
  const std::vector<hsize_t> dims(shape.dims().begin(), shape.dims().end());
  const Handle space(dims.empty() ? H5Screate(H5S_SCALAR) : H5Screate_simple(shape.rank(), dims.data(), nullptr));
  const Handle links(link_options()), options(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_obj_track_times(options, false);  // so that equal content gives equal files
  if (with_checksum) add_checksum(options, shape);
  const Handle dataset(H5Dcreate2(file, name.c_str(), type, space, links, options, H5P_DEFAULT));
  check(dataset, path, "create", name);
  if (shape.count() > 0) check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values), path, "write", name);
}

}  // namespace

void limit_waits_for_hdf5(std::chrono::milliseconds limit) { wait_limit = limit.count(); }

bool is_hdf5_library_stuck() {
  constexpr std::chrono::milliseconds kLookInterval(50);
  for (auto waited = kLookInterval;; waited += kLookInterval) {
    const std::unique_lock lock(library_mutex(), std::chrono::system_clock::now() + kLookInterval);
    if (lock.owns_lock()) return false;
    if (waited.count() >= wait_limit) return true;
  }
}

bool is_hdf5_file(const std::string& path) {
  // The signature may follow a block of the writer's own, as in MATLAB's files.
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1A\n";
  const std::string start = read_file_start(path, 4096 + kSignature.size());
  for (size_t offset = 0; offset < start.size(); offset = std::max<size_t>(512, 2 * offset)) {
    if (start.compare(offset, kSignature.size(), kSignature) == 0) return true;
  }
  return false;
}

Hdf5Reader::Hdf5Reader(std::string path) : path_(std::move(path)) {
  if (!is_hdf5_file(path_)) {
    throw UserError(Location{path_}, "expected an HDF5 file, but this is {}",
                    describe_content(read_file_start(path_, kContentSampleBytes)));
  }
  const LibraryLock lock;
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(access, false, true);  // network file systems often refuse locks
  file_ = H5Fopen(path_.c_str(), H5F_ACC_RDONLY, access);
  check(file_, path_, "open");
}

Hdf5Reader::~Hdf5Reader() {
  const LibraryLock lock;
  H5Fclose(file_);
}

bool Hdf5Reader::has(const std::string& name) const {
  const LibraryLock lock;
  return exists(file_, name);
}

bool Hdf5Reader::is_group(const std::string& name) const {
  const LibraryLock lock;
  return Handle(H5Gopen2(file_, name.c_str(), H5P_DEFAULT)) >= 0;
}

std::vector<std::string> Hdf5Reader::list(const std::string& group) const {
  const LibraryLock lock;
  std::vector<std::string> names;
  const auto collect = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  check(H5Literate_by_name(file_, group.c_str(), H5_INDEX_NAME, H5_ITER_INC, nullptr, collect, &names, H5P_DEFAULT),
        path_, "list", group);
  return names;
}

Shape Hdf5Reader::shape(const std::string& dataset) const {
  const LibraryLock lock;
  const Handle opened(open_dataset(*this, file_, dataset));
  const H5T_class_t kind = H5Tget_class(Handle(H5Dget_type(opened)));
  const Handle space(H5Dget_space(opened));
  if ((kind != H5T_INTEGER && kind != H5T_FLOAT && kind != H5T_ENUM) || H5Sget_simple_extent_type(space) == H5S_NULL) {
    throw UserError(Location{path_}, "the dataset '{}' does not hold numbers", dataset);
  }
  hsize_t dims[H5S_MAX_RANK];
  const int rank = H5Sget_simple_extent_dims(space, dims, nullptr);
  check(rank, path_, "read the shape of", dataset);
  if (std::any_of(dims, dims + rank, [](hsize_t dim) { return dim > INT64_MAX; })) {
    throw UserError(Location{path_}, "the shape of the dataset '{}' is damaged", dataset);
  }
  return Shape(std::vector<int64_t>(dims, dims + rank));
}

std::vector<float> Hdf5Reader::read(const std::string& dataset) const {
  const LibraryLock lock;
  return read_whole<std::vector<float>>(*this, file_, dataset, H5T_NATIVE_FLOAT);
}

void Hdf5Reader::read_rows(const std::string& dataset, int64_t first, int64_t count, std::span<float> out) const {
  const LibraryLock lock;
  const Shape whole = shape(dataset);
  if (whole.rank() == 0 || first < 0 || count < 0 || first + count > whole[0] ||
      whole.with(0, count).count() != static_cast<int64_t>(out.size())) {
    throw UserError(Location{path_}, "the dataset '{}' of shape {} lacks the expected rows {} to {}", dataset,
                    whole.to_string(), first, first + count - 1);
  }
  if (out.empty()) return;
  std::vector<hsize_t> start(whole.rank()), size(whole.dims().begin(), whole.dims().end());
  start[0] = first;
  size[0] = count;
  const Handle opened(open_dataset(*this, file_, dataset));
  const Handle in_file(H5Dget_space(opened)), in_memory(H5Screate_simple(whole.rank(), size.data(), nullptr));
  check(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, size.data(), nullptr), path_, "read",
        dataset);
  check_read(H5Dread(opened, H5T_NATIVE_FLOAT, in_memory, in_file, H5P_DEFAULT, out.data()), opened, path_, dataset);
}

int64_t Hdf5Reader::read_integer(const std::string& dataset) const {
  const LibraryLock lock;
  if (shape(dataset).count() != 1) throw UserError(Location{path_}, "the dataset '{}' is not one number", dataset);
  return read_whole<std::vector<int64_t>>(*this, file_, dataset, H5T_NATIVE_INT64)[0];
}

std::string Hdf5Reader::read_string(const std::string& dataset) const {
  const LibraryLock lock;
  const Handle opened(open_dataset(*this, file_, dataset));
  const Handle type(H5Dget_type(opened)), space(H5Dget_space(opened));
  if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(space) != 1 ||
      H5Tget_size(type) > kMaxStringBytes) {
    throw UserError(Location{path_}, "the dataset '{}' is not a string", dataset);
  }
  if (H5Tis_variable_str(type) > 0) {
    char* allocated = nullptr;
    check(H5Dread(opened, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, &allocated), path_, "read", dataset);
    std::string text = allocated != nullptr ? allocated : "";
    H5free_memory(allocated);
    return text;
  }
  std::string text(H5Tget_size(type), '\0');
  check(H5Dread(opened, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, text.data()), path_, "read", dataset);
  text.resize(std::strlen(text.c_str()));
  return text;
}

std::string Hdf5Reader::read_bytes(const std::string& dataset) const {
  const LibraryLock lock;
  return read_whole<std::string>(*this, file_, dataset, H5T_NATIVE_UCHAR);
}

Hdf5Writer::Hdf5Writer(std::string path, bool with_checksums)
    : path_(std::move(path)), with_checksums_(with_checksums) {
  if (is_hdf5_library_stuck())
    throw UserError(Location{path_}, "cannot write this file: a read that does not end holds the HDF5 library");
  const LibraryLock lock;
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_fapl_core(access, /*increment=*/1 << 20, /*backing_store=*/false);
  // The name only tells open files apart. With the real one, the library would first load the old file.
  static int serial = 0;
  file_ = H5Fcreate(fmt::format("cortado-in-memory-{}", serial++).c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access);
  check(file_, path_, "create");
  // Only now, so that the superblock has no checksum: H5Fget_file_image changes that block and leaves the sum stale.
  if (with_checksums) check(H5Fset_libver_bounds(file_, H5F_LIBVER_V18, H5F_LIBVER_V18), path_, "create");
}

Hdf5Writer::~Hdf5Writer() {
  const LibraryLock lock;
  H5Fclose(file_);
}

void Hdf5Writer::add_group(const std::string& name) {
  const LibraryLock lock;
  if (exists(file_, name)) return;
  const Handle links(link_options()), options(H5Pcreate(H5P_GROUP_CREATE));
  H5Pset_obj_track_times(options, false);
  const Handle group(H5Gcreate2(file_, name.c_str(), links, options, H5P_DEFAULT));
  check(group, path_, "create", name);
}

void Hdf5Writer::write(const std::string& dataset, const Shape& shape, std::span<const float> values) {
  CORTADO_ASSERT(shape.count() == static_cast<int64_t>(values.size()));
  const LibraryLock lock;
  write_dataset(file_, path_, dataset, shape, H5T_NATIVE_FLOAT, values.data(), with_checksums_);
}

void Hdf5Writer::write_integer(const std::string& dataset, int32_t value) {
  const LibraryLock lock;
  write_dataset(file_, path_, dataset, {1}, H5T_NATIVE_INT32, &value);
}

void Hdf5Writer::write_string(const std::string& dataset, const std::string& text) {
  const LibraryLock lock;
  const Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, text.size() + 1);
  write_dataset(file_, path_, dataset, Shape(), type, text.c_str());
}

void Hdf5Writer::write_bytes(const std::string& dataset, std::string_view bytes) {
  const LibraryLock lock;
  write_dataset(file_, path_, dataset, {static_cast<int64_t>(bytes.size())}, H5T_NATIVE_UCHAR, bytes.data());
}

void Hdf5Writer::commit() {
  std::string image;
  {
    const LibraryLock lock;
    check(H5Fflush(file_, H5F_SCOPE_GLOBAL), path_, "write");
    const ssize_t size = H5Fget_file_image(file_, nullptr, 0);
    check(size, path_, "write");
    image.resize(size);
    check(H5Fget_file_image(file_, image.data(), image.size()), path_, "write");
  }
  write_file_atomically(path_, image);
}

}  // namespace cortado

// Every pair of sources, as the input and the target of one loss.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "formats/databases/database.h"
#include "formats/databases/datum.h"
#include "formats/hdf5.h"
#include "formats/images/image.h"
#include "net/net.h"
#include "support/error_text.h"
#include "support/scratch_folder.h"
#include "support/small_nets.h"

namespace cortado::testing {
namespace {

constexpr int kRecords = 13, kSide = 4, kPixels = kSide * kSide, kBatch = 3;

enum class Kind { kLmdb, kLevelDb, kImages, kPairs, kOneHdf5File, kHdf5FilesOf4, kHdf5FilesOf5 };
constexpr Kind kKinds[] = {Kind::kLmdb,        Kind::kLevelDb,      Kind::kImages,      Kind::kPairs,
                           Kind::kOneHdf5File, Kind::kHdf5FilesOf4, Kind::kHdf5FilesOf5};

bool is_hdf5(Kind kind) { return kind >= Kind::kOneHdf5File; }
bool has_rand_skip(Kind kind) { return kind == Kind::kImages || kind == Kind::kPairs; }

struct Fields {
  bool shuffle = false, skips = false, moves = false;
  int batch_size = kBatch;
};

// Pixel p of record r is 16 * r + p in every source, so a value tells where it is from.
class Pairing : public ::testing::Test {
 protected:
  std::string layer(const std::string& name, Kind kind, const Fields& fields, int records = kRecords) {
    const std::string file = fmt::format("{}_{}_{}", name, static_cast<int>(kind), records);
    if (written_.insert(file).second) write(file, name, kind, records);
    std::string own =
        fmt::format("source: '{}' batch_size: {} shuffle: {}", folder_.path(file), fields.batch_size, fields.shuffle);
    if (fields.skips && has_rand_skip(kind)) own += " rand_skip: 1000";
    const char* const moves = fields.moves ? "transform_param { crop_size: 2 mirror: true }" : "";
    std::string rest = fmt::format("type: 'Data' data_param {{ {} }} {}", own, moves);
    if (kind == Kind::kImages)
      rest = fmt::format("type: 'ImageData' image_data_param {{ {} is_color: false }} {}", own, moves);
    if (kind == Kind::kPairs) {
      rest = fmt::format("type: 'DenseImageData' dense_image_data_param {{ {} is_color: false {} }}", own,
                         fields.moves ? "crop_height: 2 crop_width: 2 mirror: true" : "");
    }
    if (is_hdf5(kind)) rest = fmt::format("type: 'HDF5Data' hdf5_data_param {{ {} }}", own);
    return fmt::format("layer {{ name: '{0}' top: '{0}' {1} }}\n", name, rest);
  }

  static std::unique_ptr<Net> make_net(const std::string& text, int rank = 0, int ranks = 1) {
    return net_from(text, {.seed = 3, .rank = rank, .ranks = ranks});
  }

  static std::vector<float> take(const Net& net, int feeder, int batches) {
    std::vector<float> values;
    for (int i = 0; i < batches; ++i) {
      const HostTensor tensor = net.feeders().at(feeder).source->next().at(0);
      if (tensor.spec.dtype == DType::kU8) {
        values.insert(values.end(), tensor.as<uint8_t>().begin(), tensor.as<uint8_t>().end());
      } else {
        values.insert(values.end(), tensor.as<float>().begin(), tensor.as<float>().end());
      }
    }
    return values;
  }

 private:
  void write(const std::string& file, const std::string& dataset, Kind kind, int records) const {
    std::vector<uint8_t> all(size_t{kPixels} * records);
    for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<uint8_t>(i);
    const auto start = [&](int record) { return all.begin() + ptrdiff_t{kPixels} * record; };
    std::string list;
    if (is_hdf5(kind)) {
      const int most = kind == Kind::kHdf5FilesOf4 ? 4 : kind == Kind::kHdf5FilesOf5 ? 5 : records;
      for (int first = 0; first < records; first += most) {
        const int rows = std::min(most, records - first);
        const std::string path = folder_.path(fmt::format("{}_{}.h5", file, first));
        Hdf5Writer writer(path);
        writer.write(dataset, {rows, 1, kSide, kSide}, std::vector<float>(start(first), start(first + rows)));
        writer.commit();
        list += path + "\n";
      }
    } else if (has_rand_skip(kind)) {
      for (int i = 0; i < records; ++i) {
        const std::string path =
            folder_.write(fmt::format("{}_{}.png", file, i), encode_png({1, kSide, kSide, {start(i), start(i + 1)}}));
        list += fmt::format("{}\t{}\n", path, kind == Kind::kPairs ? path : "0");
      }
    } else {
      DatabaseWriter writer(folder_.path(file), kind == Kind::kLmdb ? DatabaseKind::kLmdb : DatabaseKind::kLevelDb);
      for (int i = 0; i < records; ++i) {
        writer.put(fmt::format("{:02}", i),
                   serialize_datum({1, kSide, kSide, 0, false, std::string(start(i), start(i + 1))}));
      }
      return writer.commit();
    }
    folder_.write(file, list);
  }

  ScratchFolder folder_;
  std::set<std::string> written_;
};

constexpr const char* kLoss = R"(layer { name: 'bend' type: 'ReLU' bottom: 'a' top: 'result' }
                                 layer { name: 'loss' type: 'EuclideanLoss' bottom: 'result' bottom: 'b' })";

TEST_F(Pairing, EveryPairOfSourcesStaysInStep) {
  const struct {
    const char* why;
    Fields a, b;
  } cases[] = {
      {"in order", {}, {}},
      {"both shuffled", {.shuffle = true}, {.shuffle = true}},
      {"inputs shuffled", {.shuffle = true}, {}},
      {"targets shuffled", {}, {.shuffle = true}},
      {"inputs skip", {.skips = true}, {}},
      {"shuffled, and both skip", {true, true}, {true, true}},
      {"cropped and mirrored too", {true, true, true}, {true, true, true}},
  };
  for (const Kind a : kKinds) {
    for (const Kind b : kKinds) {
      for (const auto& c : cases) {
        if (c.a.moves && (is_hdf5(a) || is_hdf5(b))) continue;
        SCOPED_TRACE(fmt::format("{} beside {}, {}", static_cast<int>(a), static_cast<int>(b), c.why));
        const std::string text = layer("a", a, c.a) + layer("b", b, c.b) + kLoss;
        const auto net = make_net(text);
        const std::vector<float> inputs = take(*net, 0, 12);
        ASSERT_EQ(take(*net, 1, 12), inputs);

        const size_t sample = inputs.size() / 12 / kBatch;
        std::vector<int> records;
        for (size_t i = 0; i < kRecords; ++i) records.push_back(static_cast<int>(inputs[i * sample]) / kPixels);
        const bool skips = (c.a.skips && has_rand_skip(a)) || (c.b.skips && has_rand_skip(b));
        EXPECT_EQ(std::is_sorted(records.begin(), records.end()), !c.a.shuffle && !c.b.shuffle && !skips);
        EXPECT_TRUE(skips || std::set(records.begin(), records.end()).size() == kRecords);

        // The second of two ranks, resumed after four rounds, reads the tenth batch.
        const auto resumed = make_net(text, 1, 2);
        const auto tenth = inputs.begin() + static_cast<ptrdiff_t>(sample) * 9 * kBatch;
        for (const int feeder : {0, 1}) {
          resumed->feeders()[feeder].source->seek(int64_t{8} * kBatch);
          EXPECT_EQ(take(*resumed, feeder, 1), std::vector(tenth, tenth + static_cast<ptrdiff_t>(sample) * kBatch));
        }
      }
    }
  }
}

TEST_F(Pairing, ShuffledSourcesOfOneLengthShareTheirOrderWithoutALoss) {
  for (const Kind a : kKinds) {
    for (const Kind b : kKinds) {
      const auto net = make_net(layer("a", a, {.shuffle = true}) + layer("b", b, {.shuffle = true}));
      EXPECT_EQ(take(*net, 0, 10), take(*net, 1, 10)) << static_cast<int>(a) << " beside " << static_cast<int>(b);
    }
  }
}

TEST_F(Pairing, TargetsOfAnotherLengthAreRefused) {
  for (const Kind a : kKinds) {
    for (const Kind b : kKinds) {
      const std::string text = layer("a", a, {}) + layer("b", b, {}, 12) + kLoss;
      EXPECT_TRUE(is_refused([&] { make_net(text); }, {"'a'", "'b'", "13 records", "12 records"}));
    }
  }
}

TEST_F(Pairing, UnrelatedSourcesKeepTheirOwnOrderAndLength) {
  const std::string stacked =
      R"(layer { name: 'both' type: 'Concat' bottom: 'a' bottom: 'b' top: 'both' concat_param { axis: 0 } }
                                 layer { name: 'loss' type: 'EuclideanLoss' bottom: 'both' bottom: 'c' })";
  const auto net = make_net(layer("a", Kind::kImages, {.shuffle = true}) + layer("b", Kind::kLmdb, {}) +
                            layer("c", Kind::kLmdb, {.batch_size = 2 * kBatch}, 7) + stacked);
  const std::vector<float> shuffled = take(*net, 0, 4), in_order = take(*net, 1, 4);
  EXPECT_FALSE(std::is_sorted(shuffled.begin(), shuffled.end()));
  EXPECT_TRUE(std::is_sorted(in_order.begin(), in_order.end()));
}

}  // namespace
}  // namespace cortado::testing

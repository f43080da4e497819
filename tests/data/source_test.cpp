#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <numeric>
#include <set>

#include "data/hdf5_source.h"
#include "data/image_source.h"
#include "formats/databases/database.h"
#include "formats/databases/datum.h"
#include "formats/hdf5.h"
#include "formats/image_sets/image_set.h"
#include "support/error_text.h"
#include "support/sample_images.h"
#include "support/scratch_folder.h"

namespace cortado::testing {
namespace {

using Floats = std::vector<float>;

// The values of one feed over several batches.
Floats take(Source& source, int batches, size_t feed = kLabelsFeed) {
  Floats values;
  for (int i = 0; i < batches; ++i) {
    Batch batch = source.next();
    const HostTensor& tensor = batch.at(feed);
    if (tensor.spec.dtype == DType::kU8) {
      values.insert(values.end(), tensor.as<uint8_t>().begin(), tensor.as<uint8_t>().end());
    } else {
      values.insert(values.end(), tensor.as<float>().begin(), tensor.as<float>().end());
    }
    source.recycle(std::move(batch));
  }
  return values;
}

Floats counting(int count) {
  Floats numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0.F);
  return numbers;
}

Floats sorted(Floats numbers) {
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

class Sources : public ::testing::Test {
 protected:
  std::string database(const std::vector<std::string>& records) const {
    DatabaseWriter writer(folder_.path("pets"), DatabaseKind::kLmdb);
    for (size_t i = 0; i < records.size(); ++i) writer.put(fmt::format("key{:03}", i), records[i]);
    writer.commit();
    return folder_.path("pets");
  }
  // Record i is a gray ramp that starts at i, with label i.
  std::string numbered_database(int count, Extent extent = {4, 4}) const {
    std::vector<std::string> records;
    for (int i = 0; i < count; ++i) {
      const Image image = ramp_image(1, extent, i);
      records.push_back(serialize_datum(
          {1, extent.height, extent.width, i, false, std::string(image.pixels.begin(), image.pixels.end())}));
    }
    return database(records);
  }
  void png(const std::string& name, const Image& image) const { folder_.write(name, encode_png(image)); }
  std::unique_ptr<Source> list(const std::string& text, const ImageSourceOptions& images) const {
    return open_image_set_source(
        std::make_shared<ImageSet>(read_image_set(folder_.write("list.txt", text), {.root = folder_.path()})), images,
        {});
  }
  std::unique_ptr<Source> pairs(const std::string& text, const ImageSourceOptions& images) const {
    return open_image_pair_source(folder_.write("list.txt", text), folder_.path(), images, {});
  }
  // Its rows are numbered from `first`.
  std::string hdf5(const std::string& name, int first, int rows, int width = 2) const {
    Floats data, labels;
    for (int i = first; i < first + rows; ++i) {
      data.insert(data.end(), width, static_cast<float>(i));
      labels.push_back(static_cast<float>(i));
    }
    Hdf5Writer writer(folder_.path(name));
    writer.write("data", {rows, width}, data);
    writer.write("label", {rows}, labels);
    writer.commit();
    return folder_.path(name) + "\n";
  }
  const ScratchFolder& folder() const { return folder_; }

 private:
  ScratchFolder folder_;
};

TEST_F(Sources, WrapInTheMiddleOfABatch) {
  const auto source = open_database_source(numbered_database(5), {.batch_size = 3}, {});
  EXPECT_EQ(source->specs().at(kPixelsFeed), (TensorSpec{{3, 1, 4, 4}, DType::kU8}));
  EXPECT_EQ(take(*source, 4), (Floats{0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1}));
  EXPECT_EQ(source->position(), 12);
}

TEST_F(Sources, ShuffleAnewInEachEpoch) {
  const auto source = open_database_source(numbered_database(77), {.batch_size = 7, .order = {.shuffle = true}}, {});
  const Floats first = take(*source, 11), second = take(*source, 11);
  EXPECT_NE(first, counting(77));
  EXPECT_NE(first, second);
  EXPECT_EQ(sorted(first), counting(77));
  EXPECT_EQ(sorted(second), counting(77));
}

TEST(Permuted, PutsEachRecordEverywhereAlike) {
  std::vector<int> seen(5);
  for (uint64_t seed = 0; seed < 5000; ++seed) ++seen.at(permuted(0, 5, Random(seed)));
  for (const int times : seen) EXPECT_NEAR(times, 1000, 100);
  EXPECT_EQ(permuted(0, 1, Random(0)), 0);
}

TEST_F(Sources, SkipFewerRecordsThanRandSkip) {
  const std::string path = numbered_database(9);
  std::set<Floats> starts;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    starts.insert(take(*open_database_source(path, {.batch_size = 2, .order = {.rand_skip = 3}}, {Random(seed)}), 1));
  }
  EXPECT_EQ(starts, (std::set<Floats>{{0, 1}, {1, 2}, {2, 3}}));
}

TEST_F(Sources, BatchesFollowFromThePositionAlone) {
  const std::string path = numbered_database(13, {310, 310});  // large enough for threads to share a batch
  ImageSourceOptions images{.batch_size = 6,
                            .order = {.shuffle = true},
                            .transform = {.padding = 2, .crop = {300, 300}, .random_crop = true, .mirror = true}};
  const auto alone = open_database_source(path, images, {.threads = 1});
  const Floats first = take(*alone, 1, kPixelsFeed), rest = take(*alone, 3, kPixelsFeed);

  const auto threaded = open_database_source(path, images, {.threads = 7});
  EXPECT_TRUE(take(*threaded, 1, kPixelsFeed) == first);
  EXPECT_TRUE(take(*threaded, 3, kPixelsFeed) == rest);
  threaded->seek(6);
  EXPECT_TRUE(take(*threaded, 3, kPixelsFeed) == rest);

  images.batch_size = 2;
  Floats shared;
  for (int rank = 0; rank < 3; ++rank) {
    const auto source = open_database_source(path, images, {.rank = rank, .ranks = 3});
    const Floats share = take(*source, 1, kPixelsFeed);
    shared.insert(shared.end(), share.begin(), share.end());
    EXPECT_EQ(source->position(), 6);
  }
  EXPECT_TRUE(shared == first);
}

TEST_F(Sources, KeepTheirOrderUnderManyThreads) {
  const auto source = open_database_source(numbered_database(50), {.batch_size = 5}, {.threads = 8});
  for (int epoch = 0; epoch < 300; ++epoch) ASSERT_EQ(take(*source, 10), counting(50));
}

TEST_F(Sources, NameABadRecordWhenItIsDue) {
  const std::string sound = serialize_datum({1, 1, 1, 0, false, "a"});
  const auto source = open_database_source(database({sound, sound, sound, "\xff", "\xff"}), {.batch_size = 2}, {});
  EXPECT_EQ(take(*source, 1).size(), 2U);
  EXPECT_TRUE(is_refused([&] { source->next(); }, {"key003", "pets", "not a Datum"}));
  EXPECT_EQ(source->position(), 2);
}

TEST_F(Sources, FeedFloatRecordsAsFloats) {
  const std::string path = database({serialize_datum({2, 1, 3, 0, false, "", {0.5F, 1, 2, 3, -4, 5}})});
  EXPECT_EQ(take(*open_database_source(path, {.transform = {.crop = {1, 1}}}, {}), 1, kPixelsFeed), (Floats{1, -4}));
  const auto jittered = open_database_source(path, {.transform = {.jitter = ColorJitter{}}}, {});
  EXPECT_TRUE(is_refused([&] { jittered->next(); }, {"color_jitter", "floats"}));
}

TEST_F(Sources, NeedEncodedRecordsToAgreeOnChannels) {
  const auto encoded = [](int channels) {
    return serialize_datum({.encoded = true, .data = encode_png(ramp_image(channels, {1, 2}))});
  };
  const std::string path = database({encoded(3), encoded(1)});
  EXPECT_TRUE(is_refused([&] { take(*open_database_source(path, {}, {}), 2); }, {"key001", "force_color"}));
  const auto forced = open_database_source(path, {.batch_size = 2, .colors = Colors::kBgr}, {});
  EXPECT_TRUE(forced->specs()[kPixelsFeed].channels_last);
  EXPECT_EQ(take(*forced, 1, kPixelsFeed), (Floats{0, 100, 200, 1, 101, 201, 0, 0, 0, 1, 1, 1}));
}

TEST_F(Sources, SayWhereInTheMeanEachPixelIsFrom) {
  const auto source = open_database_source(numbered_database(1, {6, 10}),  // so a pixel's value is its position
                                           {.batch_size = 20,
                                            .transform = {.crop = {3, 3}, .random_crop = true, .mirror = true},
                                            .mean = MeanFile{"mean", 1, {6, 10}}},
                                           {});
  const Batch batch = source->next();
  for (int i = 0; i < 20 * 9; ++i) {
    ASSERT_EQ(batch[kPixelsFeed].as<uint8_t>()[i],
              batch.at(kMeanRowsFeed).as<float>()[i / 3] + batch.at(kMeanColumnsFeed).as<float>()[i / 9 * 3 + i % 3]);
  }
}

TEST_F(Sources, LetSizesChangeBetweenBatchesButNotWithinOne) {
  png("a.png", ramp_image(1, {2, 3}));
  png("b.png", ramp_image(1, {5, 4}));
  const auto single = list("a.png 0\nb.png 1\n", {.colors = Colors::kBgr});
  EXPECT_EQ(single->next()[kPixelsFeed].spec.shape, (Shape{1, 3, 2, 3}));
  EXPECT_EQ(single->next()[kPixelsFeed].spec.shape, (Shape{1, 3, 5, 4}));
  EXPECT_TRUE(is_refused([&] { list("a.png 0\nb.png 1\n", {.batch_size = 2})->next(); },
                         {"list.txt:2", "b.png", "1x5x4", "1x2x3"}));
  EXPECT_EQ(take(*list("a.png 0\nb.png 1\n", {.batch_size = 2, .resize = {2, 2}}), 1, kPixelsFeed).size(), 8U);
}

TEST_F(Sources, NameAMissingImageAndAMeanOfAnotherSize) {
  png("a.png", ramp_image(1, {2, 3}));
  EXPECT_TRUE(is_refused([&] { take(*list("a.png 0\n\nlost.png 1\n", {}), 2); }, {"list.txt:3", "lost.png"}));
  EXPECT_TRUE(is_refused(
      [&] {
        list("a.png 0\n", {.mean = MeanFile{"mean.binaryproto", 1, {17, 17}}});
      },
      {"mean.binaryproto", "1x17x17", "1x2x3"}));
}

TEST_F(Sources, MoveLabelsWithTheirImage) {
  png("a.png", ramp_image(1, {6, 9}));
  const auto source =
      pairs("a.png a.png\n", {.batch_size = 30, .transform = {.crop = {2, 4}, .random_crop = true, .mirror = true}});
  const Batch batch = source->next();
  EXPECT_EQ(batch[kLabelsFeed].spec.shape, (Shape{30, 1, 2, 4}));
  EXPECT_TRUE(std::ranges::equal(batch[kPixelsFeed].as<uint8_t>(), batch[kLabelsFeed].as<float>()));
  EXPECT_NE(source->next()[kLabelsFeed].bytes, batch[kLabelsFeed].bytes);
}

TEST_F(Sources, ResizeLabelsWithoutBlendingThem) {
  png("a.png", ramp_image(3, {3, 3}));
  png("labels.png", {1, 1, 2, {0, 9}});
  EXPECT_EQ(take(*pairs("a.png labels.png\n", {.resize = {1, 5}}), 1), (Floats{0, 0, 0, 9, 9}));
  EXPECT_TRUE(is_refused([&] { pairs("a.png labels.png\n", {})->next(); }, {"list.txt:1", "labels.png", "1x2", "3x3"}));
}

TEST_F(Sources, ReadHdf5FilesInTurnOrShuffled) {
  Hdf5SourceOptions options{folder().write("list.txt", hdf5("a.h5", 0, 9) + hdf5("b.h5", 9, 11)), {"data", "label"}, 4};
  const auto plain = open_hdf5_source(options, {});
  EXPECT_EQ(take(*plain, 5), counting(20));
  EXPECT_EQ(take(*plain, 1, 0), (Floats{0, 0, 1, 1, 2, 2, 3, 3}));

  options.order.shuffle = true;
  const auto shuffled = open_hdf5_source(options, {});
  const Floats first = take(*shuffled, 5), second = take(*shuffled, 5);
  EXPECT_NE(first, second);
  EXPECT_EQ(sorted(second), counting(20));
  shuffled->seek(20);
  EXPECT_EQ(take(*shuffled, 5), second);
}

TEST_F(Sources, ReadHdf5FilesThatShareALineOrHaveASpace) {
  std::string list = hdf5("a.h5", 0, 2);
  list.back() = ' ';
  list += hdf5("b.h5", 2, 2) + hdf5("a.h5 again", 4, 2);
  EXPECT_EQ(take(*open_hdf5_source({folder().write("list.txt", list), {"data", "label"}, 6}, {}), 1), counting(6));
}

// A run that an earlier release began goes on in the same order.
TEST_F(Sources, ShuffleHdf5FilesAsTheFirstReleaseDid) {
  const std::string list = folder().write("list.txt", hdf5("a.h5", 0, 3) + hdf5("b.h5", 3, 0) + hdf5("c.h5", 3, 4));
  const Random random(5);
  const int firsts[] = {0, 3, 3}, sizes[] = {3, 0, 4};
  Floats expected;
  for (uint64_t epoch = 0; epoch < 4; ++epoch) {
    for (int turn = 0; turn < 3; ++turn) {
      const int64_t file = permuted(turn, 3, random.fork(epoch).fork(0));
      for (int i = 0; i < sizes[file]; ++i) {
        expected.push_back(
            static_cast<float>(firsts[file] + permuted(i, sizes[file], random.fork(epoch).fork(turn + 1))));
      }
    }
  }
  EXPECT_EQ(take(*open_hdf5_source({list, {"data", "label"}, 7, {.shuffle = true}}, {random}), 4), expected);
}

TEST_F(Sources, RefuseAnHdf5FileThatChangesWhileItIsRead) {
  const std::function<void()> changes[] = {[&] { hdf5("b.h5", 50, 3); },
                                           [&] { std::filesystem::resize_file(folder().path("b.h5"), 100); },
                                           [&] { std::filesystem::remove(folder().path("b.h5")); }};
  for (const auto& change : changes) {
    const std::string list = folder().write("list.txt", hdf5("a.h5", 0, 2) + hdf5("b.h5", 2, 2));
    const auto source = open_hdf5_source({list, {"data", "label"}, 2}, {});
    change();
    EXPECT_EQ(take(*source, 1), counting(2));
    EXPECT_TRUE(is_refused([&] { source->next(); }, {"b.h5", "while it was being read"}));
  }
}

TEST_F(Sources, RefuseHdf5FilesThatDoNotAgree) {
  const std::string path = folder().write("list.txt", hdf5("a.h5", 0, 2) + hdf5("b.h5", 0, 2, 3));
  EXPECT_TRUE(is_refused([&] { open_hdf5_source({path, {"data"}}, {}); }, {"list.txt:2", "b.h5", "a.h5"}));
  EXPECT_TRUE(is_refused([&] { open_hdf5_source({path, {"labels"}}, {}); }, {"list.txt:1", "a.h5", "'label'"}));
}

}  // namespace
}  // namespace cortado::testing

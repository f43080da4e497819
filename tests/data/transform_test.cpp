#include "data/transform.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "support/error_text.h"
#include "support/sample_images.h"

namespace cortado::testing {
namespace {

Image transformed(const Transform& transform, const Image& image, uint64_t seed) {
  const SamplePlacement placement = choose_placement(transform, image.extent(), Random(seed));
  Image result;
  const Pixels<uint8_t> to = canvas(result, image.channels, transform.result(image.extent()));
  std::fill(result.pixels.begin(), result.pixels.end(), 77);  // as in a recycled batch
  place(transform, placement, pixels_of(image).part(placement.visible), to);
  disturb(transform, to, Random(seed));
  return result;
}

TEST(Resize, HasThePixelsThatOpenCvGives) {
  int compared = 0;
  for (const RecordedImage& expected : recorded_images()) {
    if (expected.how != "bilinear" && expected.how != "nearest") continue;
    const Image image = read_image(sample_image_path(expected.name), Colors::kBgr);
    Image result;
    (expected.how == "bilinear" ? resize_bilinear : resize_nearest<uint8_t>)(pixels_of(image),
                                                                             canvas(result, 3, expected.extent));
    EXPECT_EQ(checksum(result), expected.checksum) << expected.how << " to " << expected.extent.height;
    ++compared;
  }
  EXPECT_EQ(compared, 8);
}

TEST(Transform, GivesEveryPlacementAndNoOther) {
  using Results = std::set<std::vector<uint8_t>>;
  const struct {
    const char* why;
    Extent image;
    Transform transform;
    Results results;
  } cases[] = {
      {"a central crop rounds down", {4, 5}, {.crop = {1, 2}}, {{12, 13}}},
      {"a mirror is even odds", {1, 3}, {.mirror = true}, {{1, 2, 3}, {3, 2, 1}}},
      {"a random crop reaches the edges",
       {2, 3},
       {.crop = {1, 2}, .random_crop = true},
       {{1, 2}, {2, 3}, {11, 12}, {12, 13}}},
      {"padding is zeros, and may be all of the crop",
       {1, 2},
       {.padding = 1, .random_crop = true, .mirror = true},
       {{0, 0}, {0, 1}, {1, 2}, {2, 0}, {1, 0}, {2, 1}, {0, 2}}},
      {"a rectangle that cannot fit gives way to the central one",
       {1, 5},
       {.crop = {2, 2}, .resized_crop = RectangleRange{}},
       {{3, 3, 3, 3}}},
  };
  for (const auto& c : cases) {
    Results results;
    for (uint64_t seed = 0; seed < 200; ++seed)
      results.insert(transformed(c.transform, ramp_image(1, c.image, 1), seed).pixels);
    EXPECT_EQ(results, c.results) << c.why;
  }
}

TEST(Transform, AMirrorKeepsTheOrderOfChannels) {
  std::set<std::vector<uint8_t>> results;
  for (uint64_t seed = 0; seed < 20; ++seed)
    results.insert(transformed({.mirror = true}, ramp_image(3, {1, 2}), seed).pixels);
  EXPECT_EQ(results, (std::set<std::vector<uint8_t>>{{0, 100, 200, 1, 101, 201}, {1, 101, 201, 0, 100, 200}}));
}

TEST(Transform, RefusesAnImageSmallerThanTheCrop) {
  EXPECT_TRUE(is_refused([] { choose_placement({.crop = {9, 9}}, {12, 8}, Random(0)); }, {"8 wide", "9x9"}));
}

TEST(Transform, ResizedCropsSpanTheirRange) {
  const Transform transform{.crop = {8, 8}, .resized_crop = RectangleRange{0.1F, 0.4F, 0.5F, 2}};
  std::set<double> areas, aspects;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const Window w = choose_placement(transform, {1000, 1000}, Random(seed)).window;
    ASSERT_TRUE(w.top >= 0 && w.left >= 0 && w.top + w.height <= 1000 && w.left + w.width <= 1000);
    areas.insert(w.height * w.width / 1e6);
    aspects.insert(1.0 * w.width / w.height);
  }
  EXPECT_NEAR(*areas.begin(), 0.1, 0.01);
  EXPECT_NEAR(*areas.rbegin(), 0.4, 0.01);
  EXPECT_NEAR(*aspects.begin(), 0.5, 0.03);
  EXPECT_NEAR(*aspects.rbegin(), 2, 0.03);
}

TEST(Transform, EachJitterChangesItsOwnQuality) {
  // Gray 100, and a colour of luma 100.
  const Image image{3, 1, 2, {100, 100, 100, 100, 80, 139}};
  const struct {
    const char* why;
    ColorJitter jitter;
    int darkest_gray, lightest_gray;
    bool changes_color;
  } cases[] = {
      {"none", {}, 100, 100, false},
      {"brightness", {.brightness = 0.5F}, 50, 150, true},
      {"contrast, about the mean", {.contrast = 0.5F}, 100, 100, true},
      {"saturation", {.saturation = 0.5F}, 100, 100, true},
      {"hue", {.hue = 0.5F}, 100, 100, true},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    std::set<int> grays, reds;
    for (uint64_t seed = 0; seed < 300; ++seed) {
      const std::vector<uint8_t> p = transformed({.jitter = c.jitter}, image, seed).pixels;
      ASSERT_TRUE(p[0] == p[1] && p[1] == p[2]);
      ASSERT_NEAR(0.114 * p[3] + 0.587 * p[4] + 0.299 * p[5], p[0], 1.2);
      grays.insert(p[0]);
      reds.insert(p[5]);
    }
    EXPECT_NEAR(*grays.begin(), c.darkest_gray, 1);
    EXPECT_NEAR(*grays.rbegin(), c.lightest_gray, 1);
    EXPECT_EQ(reds.size() > 10, c.changes_color);
  }
}

TEST(Transform, ErasingCoversItsShareOfItsShareOfSamples) {
  const Image image{1, 20, 20, std::vector<uint8_t>(400)};
  int erased = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const Image result = transformed({.erasing = Erasing{0.25F, {0.25F, 0.25F, 1, 1}}}, image, seed);
    const auto changed = 400 - std::count(result.pixels.begin(), result.pixels.end(), 0);
    ASSERT_TRUE(changed == 0 || (changed > 94 && changed <= 100)) << changed;
    erased += changed > 0 ? 1 : 0;
  }
  EXPECT_NEAR(erased, 100, 25);
}

}  // namespace
}  // namespace cortado::testing

#include "formats/images/image.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "base/random.h"
#include "support/error_text.h"
#include "support/sample_images.h"
#include "support/scratch_folder.h"

namespace cortado::testing {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

std::string sample(const std::string& name) { return read_image_file(sample_image_path(name)); }

bool same_pixels(const Image& a, const Window& in_a, const Image& b, const Window& in_b) {
  for (int y = 0; y < in_a.height; ++y) {
    const uint8_t* row = a.row(in_a.top + y) + ptrdiff_t{in_a.left} * a.channels;
    if (!std::equal(row, row + ptrdiff_t{in_a.width} * a.channels,
                    b.row(in_b.top + y) + ptrdiff_t{in_b.left} * b.channels))
      return false;
  }
  return in_a.extent() == in_b.extent();
}

TEST(Image, HasThePixelsThatOpenCvGives) {
  const std::map<std::string, Colors> modes = {
      {"bgr", Colors::kBgr}, {"gray", Colors::kGray}, {"stored", Colors::kAsStored}};
  int compared = 0;
  for (const RecordedImage& expected : recorded_images()) {
    if (!modes.contains(expected.how)) continue;
    SCOPED_TRACE(expected.name + " as " + expected.how);
    const Image image = read_image(sample_image_path(expected.name), modes.at(expected.how));
    EXPECT_EQ(image.channels, expected.channels);
    EXPECT_TRUE(image.extent() == expected.extent);
    EXPECT_EQ(checksum(image), expected.checksum);
    ++compared;
  }
  EXPECT_GT(compared, 100);
}

TEST(Image, PartOfAJpegHasThePixelsOfTheWhole) {
  std::vector<std::string> files = {encode_jpeg(ramp_image(3, {131, 150})), sample("color_420.jpg") + "appended"};
  for (const char* name :
       {"color_444", "color_422", "color_420", "progressive", "restarts", "gray", "cmyk", "orientation_6"}) {
    files.push_back(sample(name + ".jpg"s));
  }
  for (size_t f = 0; f < files.size(); ++f) {
    const Image whole = decode_image(files[f], Colors::kBgr);
    for (uint64_t trial = 0; trial < 300; ++trial) {
      const auto below = [&](int draw, int bound) { return static_cast<int>(Random(trial).below(draw, bound)); };
      Window wanted{below(0, whole.height), below(1, whole.width)};
      wanted.height = 1 + below(2, whole.height - wanted.top);
      wanted.width = 1 + below(3, whole.width - wanted.left);
      Image part;
      const Window found = open_image(files[f], Colors::kBgr)->decode_part(part, wanted, {});
      ASSERT_TRUE(same_pixels(whole, wanted, part, found)) << "file " << f << ", trial " << trial;
    }
  }
}

TEST(Image, AJpegShrinksNoFurtherThanIsEnough) {
  const std::string file = encode_jpeg(ramp_image(3, {160, 240}));
  const struct {
    Extent enough, result;
  } cases[] = {
      {{0, 0}, {128, 160}}, {{65, 10}, {128, 160}}, {{64, 80}, {64, 80}}, {{20, 20}, {32, 40}}, {{1, 1}, {16, 20}}};
  for (const auto& c : cases) {
    Image image;
    const Window found = open_image(file, Colors::kBgr)->decode_part(image, {32, 80, 128, 160}, c.enough);
    EXPECT_TRUE(found.extent() == c.result) << c.enough.height;
    EXPECT_LE(found.top + found.height, image.height);
    EXPECT_LE(found.left + found.width, image.width);
  }
}

TEST(Image, ACutFileIsRefusedEvenIfOnlyItsStartIsWanted) {
  for (const char* name :
       {"color_420.jpg", "progressive.jpg", "color.png", "interlaced.png", "color.bmp", "runs_8.bmp", "color.ppm",
        "one_bit.pbm", "color_raw.tif", "tiles.tif", "planes.tif", "lossy.webp", "lossless.webp"}) {
    const std::string file = sample(name);
    for (size_t size = 0; size < file.size() - 2; size += 7) {
      const std::string cut = file.substr(0, size);
      Image image;
      ASSERT_TRUE(is_refused(
          [&] {
            open_image(cut, Colors::kBgr)->decode_part(image, {0, 0, 1, 1}, {});
          },
          {}))
          << name << " cut at " << size;
    }
  }
}

TEST(Image, AJpegMayLackItsEndMarkerAndNothingElse) {
  for (const char* name : {"color_420.jpg", "progressive.jpg", "restarts.jpg", "gray.jpg", "orientation_6.jpg"}) {
    const std::string file = sample(name);
    for (size_t lost = 1; lost < file.size(); ++lost) {
      const auto decode = [&] { return decode_image(file.substr(0, file.size() - lost), Colors::kBgr).pixels; };
      if (lost <= 2) {
        EXPECT_EQ(decode(), decode_image(file, Colors::kBgr).pixels) << name;
      } else {
        ASSERT_TRUE(is_refused(decode, {})) << name << " without " << lost << " bytes";
      }
    }
  }
}

TEST(Image, APngIsTurnedByAnExifChunkAfterItsPixelsToo) {
  const std::string before = sample("orientation_6.png");
  const size_t exif = before.find("eXIf") - 4, pixels = before.find("IDAT") - 4, end = before.find("IEND") - 4;
  const std::string after = before.substr(0, exif) + before.substr(pixels, end - pixels) +
                            before.substr(exif, pixels - exif) + before.substr(end);
  EXPECT_TRUE(open_image(after, Colors::kGray)->info().extent == (Extent{37, 19}));
  EXPECT_EQ(decode_image(after, Colors::kGray).pixels, decode_image(before, Colors::kGray).pixels);
}

TEST(Image, IsRecognisedByItsEndingAndByItsStart) {
  for (const RecordedImage& recorded : recorded_images()) {
    EXPECT_TRUE(has_image_ending(recorded.name)) << recorded.name;
    EXPECT_TRUE(has_image_signature(sample(recorded.name).substr(0, kImageSignatureBytes))) << recorded.name;
  }
  EXPECT_TRUE(has_image_ending("SCAN.TIFF"));
  EXPECT_FALSE(has_image_ending("png.txt"));
  EXPECT_FALSE(has_image_signature("RIFF0000WAVE"));
}

TEST(LabelImage, OfAGrayFileHasItsPixels) {
  for (const char* name : {"gray.png", "gray.bmp", "gray.pgm", "gray.tif", "gray.jpg", "gray_alpha.png",
                           "orientation_6.png", "orientation_7.tif"}) {
    const std::string file = sample(name);
    const Image gray = decode_image(file, Colors::kGray);
    LabelImage labels;
    open_image(file, Colors::kGray)->decode_labels(labels);
    EXPECT_TRUE(labels.extent() == gray.extent()) << name;
    EXPECT_EQ(labels.pixels, std::vector<float>(gray.pixels.begin(), gray.pixels.end())) << name;
  }
}

TEST(LabelImage, InColourIsRefusedAsSuch) {
  for (const char* name : {"color.png", "color_16.png", "color_alpha.png", "color.bmp", "color.ppm", "color_420.jpg",
                           "color_lzw.tif", "tiles.tif", "planes.tif", "lossless.webp"}) {
    const std::string file = sample(name);
    LabelImage labels;
    EXPECT_TRUE(is_refused([&] { open_image(file, Colors::kGray)->decode_labels(labels); }, {"in colour"})) << name;
  }
}

TEST(Image, ADamagedFileIsRefusedOrDecoded) {
  int refusals = 0;
  for (const RecordedImage& recorded : recorded_images()) {
    if (recorded.how != "bgr") continue;
    for (uint64_t trial = 0; trial < 40; ++trial) {
      std::string file = sample(recorded.name);
      file[Random(trial).below(0, std::min<size_t>(file.size(), 700))] = static_cast<char>(Random(trial).bits(1));
      refusals += is_refused([&] { decode_image(file, Colors::kAsStored); }, {}) ? 1 : 0;
      LabelImage labels;
      refusals += is_refused([&] { open_image(file, Colors::kGray)->decode_labels(labels); }, {}) ? 1 : 0;
    }
  }
  EXPECT_GT(refusals, 300);
}

TEST(Image, RefusalsNameTheFileAndTheCause) {
  std::string huge_jpeg = sample("gray.jpg"), false_jpeg = huge_jpeg, false_bmp = sample("color.bmp");
  huge_jpeg.replace(huge_jpeg.find("\xff\xc0") + 5, 4, "\xf0\x00\xf0\x00"s);
  false_jpeg.replace(false_jpeg.find("\xff\xc0") + 5, 4, "\x30\x00\x30\x00"s);
  false_bmp.replace(18, 8, "\x00\x30\x00\x00\x00\x30\x00\x00"s);
  const struct {
    const char* why;
    std::string file, cause;
  } cases[] = {
      {"no bytes", "", "empty"},
      {"another format", "GIF89a", "a GIF"},
      {"a failed download", "<!DOCTYPE html><html></html>", "web page"},
      {"too many pixels", huge_jpeg, "61440 high"},
      {"a TIFF with no directory", "II*\0\xff\xff\0\0"s, "TIFF"},
      {"too long a side", "P5 70000 1 255\n", "70000 wide"},
      {"no pixels", "P5 0 1 255\n", "no pixels"},
      {"a JPEG whose size its bytes cannot fill", false_jpeg, "cut short"},
      {"a BMP whose size its bytes cannot fill", false_bmp, "cut short"},
      {"a PPM whose size its bytes cannot fill", "P6 16000 16000 255\nabc", "cut short"},
  };
  const ScratchFolder folder;
  for (const auto& c : cases) {
    const std::string path = folder.write("pet.jpg", c.file);
    EXPECT_TRUE(is_refused([&] { read_image(path, Colors::kBgr); }, {"pet.jpg", c.cause})) << c.why;
  }
}

TEST(Image, EncodingKeepsThePixels) {
  for (const int channels : {1, 3}) {
    const Image image = ramp_image(channels, {4, 9});
    EXPECT_EQ(decode_image(encode_png(image), Colors::kAsStored).pixels, image.pixels);
    const Image lossy = decode_image(encode_jpeg(image), Colors::kAsStored);
    ASSERT_EQ(lossy.pixels.size(), image.pixels.size());
    for (size_t i = 0; i < image.pixels.size(); ++i) EXPECT_NEAR(lossy.pixels[i], image.pixels[i], 4);
  }
}

}  // namespace
}  // namespace cortado::testing

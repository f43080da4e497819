#include "deploy/box_drawing.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <string_view>

#include "data/pixels.h"

namespace cortado {
namespace {

using Bgr = std::array<uint8_t, 3>;

// All are light enough for black text.
constexpr std::array<Bgr, 10> kColors = {{{255, 255, 255},
                                          {80, 230, 80},
                                          {0, 215, 255},
                                          {255, 220, 60},
                                          {255, 130, 255},
                                          {60, 150, 255},
                                          {255, 170, 150},
                                          {140, 140, 255},
                                          {190, 255, 150},
                                          {150, 255, 240}}};

// A glyph has a bit for each of its dots, row by row from the highest bit.
constexpr int kGlyphWidth = 5, kGlyphHeight = 7;
constexpr std::string_view kCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 .-_/?";
constexpr std::array<uint64_t, kCharacters.size()> kGlyphs = {
    0x3a31fc631, 0x7a31f463e, 0x3e108420f, 0x7a318c63e, 0x7e10f421f, 0x7e10f4210, 0x3e109c62e, 0x4631fc631, 0x38842108e,
    0x04210862e, 0x4654c5251, 0x42108421f, 0x47758c631, 0x4739ace71, 0x3a318c62e, 0x7a31f4210, 0x3a318d64d, 0x7a31f4a31,
    0x3e107043e, 0x7c8421084, 0x46318c62e, 0x46318a944, 0x46318d771, 0x462a22a31, 0x462a21084, 0x7c222221f, 0x325294a4c,
    0x118421084, 0x3a213221f, 0x78217043e, 0x4a52f8842, 0x7e10f043e, 0x3a10f462e, 0x7c2211084, 0x3a317462e, 0x3a317842e,
    0x000000000, 0x000000004, 0x000070000, 0x00000001f, 0x044222110, 0x3a2131004};

std::vector<uint64_t> glyphs_of(const std::string& text) {
  std::vector<uint64_t> glyphs;
  for (const unsigned char byte : text) {
    if ((byte & 0xc0) == 0x80) continue;  // the rest of a UTF-8 character
    glyphs.push_back(kGlyphs[std::min(kCharacters.find(static_cast<char>(std::toupper(byte))), kGlyphs.size() - 1)]);
  }
  return glyphs;
}

void paint(const Pixels<uint8_t>& image, const Window& area, const Bgr& color) {
  for (int y = std::max(area.top, 0); y < std::min(area.top + area.height, image.height); ++y) {
    for (int x = std::max(area.left, 0); x < std::min(area.left + area.width, image.width); ++x) {
      std::ranges::copy(color, &image.at(0, y, x));
    }
  }
}

// Above the box where there is room, and else inside it.
void draw_caption(const Pixels<uint8_t>& image, const Window& box, const std::string& text, int dot, const Bgr& color) {
  const std::vector<uint64_t> glyphs = glyphs_of(text);
  const int height = (kGlyphHeight + 2) * dot, width = (static_cast<int>(glyphs.size()) * (kGlyphWidth + 1) + 1) * dot;
  const int top = box.top >= height ? box.top - height : box.top;
  int left = std::max(std::min(box.left, image.width - width), 0);
  paint(image, {top, left, height, width}, color);
  for (const uint64_t glyph : glyphs) {
    for (int i = 0; i < kGlyphWidth * kGlyphHeight; ++i) {
      if ((glyph >> (kGlyphWidth * kGlyphHeight - 1 - i) & 1) == 0) continue;
      paint(image, {top + (1 + i / kGlyphWidth) * dot, left + (1 + i % kGlyphWidth) * dot, dot, dot}, {});
    }
    left += (kGlyphWidth + 1) * dot;
  }
}

}  // namespace

Image draw_boxes(const Image& picture, const std::vector<CaptionedBox>& boxes) {
  Image drawn;
  const Pixels<uint8_t> image = canvas(drawn, 3, picture.extent());
  Pixels<const uint8_t> from = pixels_of(picture);
  if (from.channels < 3) from.channel_step = 0;
  from.channels = 3;
  copy_pixels(from, image);

  const int dot = 1 + std::min(image.height, image.width) / 600, line = dot + 1;
  const auto whole = [](float position) { return static_cast<int>(std::lround(position)); };
  for (auto box = boxes.rbegin(); box != boxes.rend(); ++box) {
    const Bgr& color = kColors[static_cast<size_t>(box->label) % kColors.size()];
    const int top = whole(box->pixels.y1), left = whole(box->pixels.x1);
    const int height = whole(box->pixels.y2) - top, width = whole(box->pixels.x2) - left;
    for (const int y : {top, top + height - line}) paint(image, {y, left, line, width}, color);
    for (const int x : {left, left + width - line}) paint(image, {top, x, height, line}, color);
    draw_caption(image, {top, left, height, width}, box->caption, dot, color);
  }
  return drawn;
}

}  // namespace cortado

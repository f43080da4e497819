#include "data/boxes/window_source.h"

#include <algorithm>
#include <cmath>

#include "data/image_samples.h"
#include "data/prefetcher.h"
#include "formats/lists.h"
#include "formats/window_file.h"

namespace cortado {
namespace {

// Along one axis, the pixels of the image that a sample shows, and where it shows them.
struct WindowStretch {
  int from = 0, from_size = 0, to = 0, to_size = 0;
};

int nearest_whole(float value) { return static_cast<int>(std::lround(value)); }

class WindowBatches final : public BatchMaker {
 public:
  WindowBatches(const WindowSourceOptions& options, const Random& random)
      : options_(options),
        file_(read_window_file(options.file)),
        first_foreground_(options.batch_size -
                          static_cast<int>(static_cast<float>(options.batch_size) * options.foreground_share)),
        samples_(random.fork("windows")) {
    for (const WindowFile::Entry& entry : file_.windows) {
      if (entry.overlap >= options.foreground_overlap) {
        if (entry.label == 0) {
          throw UserError(Location{options.file, entry.line},
                          "this window's overlap makes it foreground, but its class is 0");
        }
        foreground_.push_back(&entry);
      } else if (entry.overlap < options.background_overlap) {
        background_.push_back(&entry);
      }
    }
    if (background_.empty() && first_foreground_ > 0) {
      throw UserError(Location{options.file}, "no window has an overlap below bg_threshold, {}",
                      options.background_overlap);
    }
    if (foreground_.empty() && first_foreground_ < options.batch_size) {
      throw UserError(Location{options.file}, "no window's overlap reaches fg_threshold, {}",
                      options.foreground_overlap);
    }
  }

  std::vector<TensorSpec> specs_at(int64_t /*position*/) const override {
    const int n = options_.batch_size, side = options_.side;
    return {pixels_spec(n, file_.channels, {side, side}, DType::kU8, /*channels_last=*/true),
            {Shape{n}},
            {Shape{n, 1, side, 1}},
            {Shape{n, 1, 1, side}}};
  }

  void fill(int64_t position, int begin, int end, Batch& batch) const override {
    for (int i = begin; i < end; ++i) {
      const Random random = samples_.fork(position + i);
      const auto& pool = i < first_foreground_ ? background_ : foreground_;
      const WindowFile::Entry& entry = *pool[random.below(0, pool.size())];
      const std::string path = locate_listed_file(options_.root, file_.images[entry.image].name);
      try {
        write_window(read_image_file(path), entry.window, options_.mirror && random.below(1, 2) == 1, batch, i);
      } catch (const UserError& error) {
        throw error.within(fmt::format("image '{}'", path)).at({options_.file, entry.line});
      }
      batch[kWindowLabels].as<float>()[i] = i < first_foreground_ ? 0 : static_cast<float>(entry.label);
    }
  }

 private:
  WindowStretch stretch(int first, int size, int other_size, int image_size, bool mirrored) const {
    const auto side = static_cast<float>(options_.side);
    int last = first + size - 1;
    if (options_.context > 0 || options_.square) {
      const float centre = static_cast<float>(first) + static_cast<float>(size) / 2;
      const float half = static_cast<float>(options_.square ? std::max(size, other_size) : size) / 2;
      const float reach = std::min(half * (side / (side - 2 * static_cast<float>(options_.context))), 1e8F);
      first = nearest_whole(centre - reach);
      last = nearest_whole(centre + reach);
    }
    const int before = std::max(-first, 0), after = std::max(last + 1 - image_size, 0);
    const int shown = last + 1 - first - before - after;
    if (shown <= 0) throw UserError("the window lies outside it");
    const float scale = side / static_cast<float>(last + 1 - first);
    const int to = std::min(nearest_whole(static_cast<float>(mirrored ? after : before) * scale), options_.side - 1);
    return {first + before, shown, to,
            std::clamp(nearest_whole(static_cast<float>(shown) * scale), 1, options_.side - to)};
  }

  void write_window(const std::string& bytes, const Window& window, bool mirrored, Batch& batch, int i) const {
    const auto decoder = open_image(bytes, file_.channels == 1 ? Colors::kGray : Colors::kBgr);
    const Extent image = decoder->info().extent;
    const WindowStretch down = stretch(window.top, window.height, window.width, image.height, /*mirrored=*/false);
    const WindowStretch across = stretch(window.left, window.width, window.height, image.width, mirrored);
    thread_local Image decoded;
    const Window found = decoder->decode_part(decoded, {down.from, across.from, down.from_size, across.from_size}, {});

    const Pixels<uint8_t> sample = sample_of<uint8_t>(batch[kWindowPixels], i);
    std::fill_n(sample.origin, int64_t{sample.channels} * sample.height * sample.width, 0);
    const Pixels<uint8_t> shown = sample.part({down.to, across.to, down.to_size, across.to_size});
    resize_bilinear(pixels_of(decoded).part(found), mirrored ? shown.mirrored() : shown);
    for (const auto& [feed, along] : {std::pair(kWindowRows, down), std::pair(kWindowColumns, across)}) {
      float* mask = sample_of<float>(batch[feed], i).origin;
      std::fill_n(mask, options_.side, 0.F);
      std::fill_n(mask + along.to, along.to_size, 1.F);
    }
  }

  WindowSourceOptions options_;
  WindowFile file_;
  std::vector<const WindowFile::Entry*> background_, foreground_;
  int first_foreground_;  // in a batch
  Random samples_;
};

}  // namespace

std::unique_ptr<Source> open_window_source(const WindowSourceOptions& windows, const SourceOptions& options) {
  return prefetch(std::make_unique<WindowBatches>(windows, options.random), windows.batch_size, options);
}

}  // namespace cortado

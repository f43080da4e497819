#include "deploy/image_batches.h"

#include <algorithm>
#include <exception>

#include "data/image_samples.h"

namespace cortado {
namespace {

// Throws what the first call to fail threw.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work) {
  std::vector<std::exception_ptr> failures(count);
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < count; ++i) {
    try {
      work(i);
    } catch (...) {
      failures[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

Image read_with_channels(const std::string& path, int64_t channels) {
  Image image = read_image(path, channels == 1 ? Colors::kGray : channels == 3 ? Colors::kBgr : Colors::kAsStored);
  if (image.channels != channels) {
    throw UserError(Location{path}, "the image has {} channels, but the net takes {}", image.channels, channels)
        .hint("give such input as a .npy file");
  }
  return image;
}

}  // namespace

ImageBatcher::ImageBatcher(Predictor& predictor, std::vector<std::string> paths)
    : predictor_(predictor), paths_(std::move(paths)) {
  const NetInput& input = predictor.deploy_net().inputs.at(0);
  shape_ = input.shape;
  steps_ = input.preprocessing.value_or(Preprocessing{.full = extent_of(shape_)});
}

void ImageBatcher::decode_up_to(size_t count) {
  const size_t had = waiting_.size(), more = std::min(count - had, paths_.size() - next_path_);
  waiting_.resize(had + more);
  for_each_in_parallel(more,
                       [&](size_t i) { waiting_[had + i] = read_with_channels(paths_[next_path_ + i], shape_[1]); });
  next_path_ += more;
}

std::pair<Extent, Extent> ImageBatcher::sizes_for(Extent image) {
  const Extent usual = extent_of(shape_);
  if (steps_.resizes) return {steps_.full, usual};
  if (steps_.crops) return {image.height >= usual.height && image.width >= usual.width ? image : usual, usual};
  const bool fits = steps_.mean_file.empty() && predictor_.accepts({1, shape_[1], image.height, image.width});
  return fits ? std::pair(image, image) : std::pair(usual, usual);
}

ImageBatch ImageBatcher::next() {
  decode_up_to(shape_[0]);
  const Extent extent = sizes_for(waiting_[0].extent()).second;
  const size_t first_path = next_path_ - waiting_.size();
  ImageBatch batch;
  std::vector<Extent> resized_to;
  for (Image& image : waiting_) {
    const auto [full, top] = sizes_for(image.extent());
    if (top != extent) break;
    batch.paths.push_back(paths_[first_path + resized_to.size()]);
    batch.pictures.push_back(std::move(image));
    resized_to.push_back(full);
  }
  const int64_t count = std::ssize(batch.paths);
  waiting_.erase(waiting_.begin(), waiting_.begin() + count);

  const Shape exact{count, shape_[1], extent.height, extent.width};
  batch.tensor = HostTensor({predictor_.accepts(exact) ? exact : exact.with(0, shape_[0])});
  for_each_in_parallel(count, [&](size_t i) {
    Image &picture = batch.pictures[i], resized;
    const bool resizes = picture.extent() != resized_to[i];
    if (resizes) resize_bilinear(pixels_of(picture), canvas(resized, picture.channels, resized_to[i]));
    const Pixels<const uint8_t> full = pixels_of(resizes ? resized : picture);
    preprocess(steps_, full, sample_of<float>(batch.tensor, static_cast<int>(i)));
    if (extent == resized_to[i]) return;
    Image crop;
    copy_pixels(full.part(centre_window(extent, full.extent())), canvas(crop, picture.channels, extent));
    picture = std::move(crop);
  });
  return batch;
}

HostTensor preprocess_array(const NetInput& input, const StoredBlob& array) {
  const Shape& given = array.shape;
  const auto misfit = [&] {
    return UserError("the array is {}, but input '{}' is {}", given.to_string(), input.name,
                     input.raw_shape().to_string());
  };
  if (given.rank() != input.shape.rank() || given.count() == 0) throw misfit();
  if (!input.preprocessing) {
    HostTensor tensor({given});
    std::copy(array.data.begin(), array.data.end(), tensor.as<float>().begin());
    return tensor;
  }
  const Preprocessing& steps = *input.preprocessing;
  const Shape top = steps.crops || !steps.mean_file.empty() ? input.shape.with(0, given[0]) : given;
  if (given[1] != input.shape[1] || given[2] < top[2] || given[3] < top[3] || (!steps.crops && given != top))
    throw misfit();
  HostTensor tensor({top});
  for (int i = 0; i < given[0]; ++i) {
    const float* sample = array.data.data() + i * given.count(1, 4);
    preprocess(steps, Pixels<const float>::planar(sample, static_cast<int>(given[1]), extent_of(given)),
               sample_of<float>(tensor, i));
  }
  return tensor;
}

}  // namespace cortado

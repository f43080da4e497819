#include "project/photo_split.h"

#include <glog/logging.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "base/lower_case.h"
#include "base/parallel_for.h"
#include "base/random.h"
#include "cortado/error.h"
#include "formats/image_sets/csv.h"
#include "formats/image_sets/image_folder.h"
#include "formats/images/image.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;
using Use = ImageSetReading::Use;

struct SplitFolders {
  std::string training, validation;
};

// "train" may also be a class, beside "bus" and "car". It then holds images and no folders.
SplitFolders find_split_folders(const std::string& photos) {
  const auto folders_in = [](const fs::path& folder) {
    std::set<fs::path> found;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      if (is_folder(entry->path()) && !entry->path().filename().string().starts_with('.')) found.insert(entry->path());
    }
    return found;
  };
  SplitFolders found;
  std::vector<fs::path> others;
  for (const fs::path& folder : folders_in(photos)) {
    const std::string name = lower_case(folder.filename().string());
    if ((name == "train" || name == "training") && found.training.empty() && folders_in(folder).size() > 1) {
      found.training = folder;
    } else if ((name == "val" || name == "valid" || name == "validation") && found.validation.empty()) {
      found.validation = folder;
    } else {
      others.push_back(folder);
    }
  }
  if (found.training.empty()) return {};
  for (const fs::path& folder : others) {
    LOG(WARNING) << fmt::format("'{}' is not used: the classes are the folders in '{}'.", folder.string(),
                                found.training);
  }
  return found;
}

PhotoTask task_of(const ImageSet& set, Use use) {
  if (use == Use::kValues) return PhotoTask::kRegress;
  if (set.kind != ImageSet::Kind::kNumbers) {
    return set.kind == ImageSet::Kind::kClasses ? PhotoTask::kClassify : PhotoTask::kTag;
  }
  const auto all_are = [&](const auto& holds) { return std::all_of(set.numbers.begin(), set.numbers.end(), holds); };
  if (set.width == 1 && all_are([](float label) { return label == std::trunc(label); })) return PhotoTask::kClassify;
  const bool has_tags = set.width > 1 && all_are([](float label) { return label == 0 || label == 1; });
  return has_tags ? PhotoTask::kTag : PhotoTask::kRegress;
}

// Numbers of classes become their names, so that the net has no output for a number that is not used.
void give_names(ImageSet& set, PhotoTask task) {
  if (!set.names.empty()) return;
  if (task != PhotoTask::kClassify) {
    for (int i = 1; i <= set.width; ++i) set.names.push_back(set.width == 1 ? "value" : fmt::format("label {}", i));
    return;
  }
  std::map<float, float> places;
  for (const float number : set.numbers) places[number];
  for (auto& [number, place] : places) {
    place = static_cast<float>(set.names.size());
    set.names.push_back(fmt::format("{:.0f}", number));
  }
  for (float& number : set.numbers) number = places[number];
}

struct CheckedPhoto {
  LabelledPhoto photo;
  uint64_t key = 0;  // random, but the same for copies of one file
  std::string fault;
};

std::vector<CheckedPhoto> check_photos(const ImageSet& set, const std::string& root, const Random& random) {
  std::vector<CheckedPhoto> checked(set.size());
  for_each_in_parallel(checked.size(), [&](size_t i) {
    const auto index = static_cast<int64_t>(i);
    const std::string path = set.path_of(index), absolute = fs::absolute(path).lexically_normal();
    CheckedPhoto& own = checked[i];
    own.photo = {absolute.starts_with(root) ? absolute.substr(root.size()) : absolute, std::vector<float>(set.width)};
    set.write_labels(index, own.photo.labels);
    try {
      const std::string file = read_image_file(path);
      const std::unique_ptr<ImageDecoder> decoder = open_image(file, Colors::kBgr);
      Image image;
      decoder->decode_part(image, {0, 0, decoder->info().extent.height, decoder->info().extent.width}, {1, 1});
      own.key = random.fork(file.size()).bits(crc32_z(0, reinterpret_cast<const Bytef*>(file.data()), file.size()));
    } catch (const UserError& error) {
      own.fault = fmt::format("'{}': {}", path, error.message());
    }
  });

  const auto is_faulty = [](const CheckedPhoto& each) { return !each.fault.empty(); };
  const int64_t faults = std::count_if(checked.begin(), checked.end(), is_faulty);
  if (2 * faults > set.size()) {
    throw UserError(Location{set.source}, "{} of its {} photos cannot be read, such as {}", faults, set.size(),
                    std::find_if(checked.begin(), checked.end(), is_faulty)->fault)
        .hint(is_folder(set.source) ? "" : "--root gives the folder that the names are in");
  }
  constexpr int kMostNamed = 20;
  int named = 0;
  for (const CheckedPhoto& each : checked)
    LOG_IF(WARNING, is_faulty(each) && named++ < kMostNamed) << "Left out " << each.fault;
  LOG_IF(WARNING, faults > kMostNamed) << "Left out " << faults - kMostNamed << " more photos that cannot be read.";
  std::erase_if(checked, is_faulty);
  return checked;
}

// Each class gives its share, and at least one photo to each side if it has two. Copies of a photo stay on one side,
// unless the class has nothing else.
void hold_out(std::vector<CheckedPhoto> photos, double share, PhotoSplit& split) {
  std::map<float, std::vector<uint64_t>> keys;
  const auto group_of = [&](const CheckedPhoto& each) {
    return split.task == PhotoTask::kClassify ? each.photo.labels[0] : 0;
  };
  for (const CheckedPhoto& each : photos) keys[group_of(each)].push_back(each.key);
  struct Cut {
    uint64_t first_trained = 0;
    int64_t copies_held = 0;
  };
  std::map<float, Cut> cuts;
  for (auto& [group, own] : keys) {
    std::sort(own.begin(), own.end());
    const int64_t count = std::ssize(own);
    const int64_t held = std::min(std::max<int64_t>(std::llround(share * static_cast<double>(count)), 1), count - 1);
    const auto next_photo = std::upper_bound(own.begin(), own.end(), own.front());
    cuts[group] = next_photo == own.end() ? Cut{own[0], held} : Cut{std::max(own[held], *next_photo), 0};
  }
  for (CheckedPhoto& each : photos) {
    Cut& cut = cuts[group_of(each)];
    const bool is_held = each.key < cut.first_trained || cut.copies_held-- > 0;
    (is_held ? split.validation : split.training).push_back(std::move(each.photo));
  }
}

// The folder that all the photos are under.
std::string common_root(const std::vector<const ImageSet*>& sets) {
  std::string root;
  for (const ImageSet* set : sets) {
    for (int64_t i = 0; i < set->size(); ++i) {
      const std::string path = fs::absolute(set->path_of(i)).lexically_normal();
      if (root.empty()) root = path;
      root.erase(std::mismatch(root.begin(), root.end(), path.begin(), path.end()).first, root.end());
    }
  }
  return root.substr(0, root.rfind('/') + 1);
}

void check_split(const PhotoSplit& split, const std::string& photos) {
  for (const std::string& name : split.names) {
    if (name.empty() || name.find_first_of("\r\n") != std::string::npos || std::ranges::count(split.names, name) > 1) {
      throw UserError(Location{photos}, "{} cannot name a label: a name is one line, and is given once",
                      quoted_excerpt(name));
    }
  }
  if (split.task == PhotoTask::kClassify && split.names.size() < 2) {
    throw UserError(Location{photos}, "all its photos are of the class '{}', and a classifier needs two",
                    split.names[0])
        .hint("give the folder that holds a folder for each class");
  }
  if (split.validation.empty()) {
    throw UserError(Location{photos}, "it has too few photos to hold any out for validation")
        .hint(split.task == PhotoTask::kClassify ? "a class needs two; if the labels are values, give --regression"
                                                 : "");
  }
  if (split.task != PhotoTask::kClassify) return;
  std::set<float> validated;
  for (const LabelledPhoto& photo : split.validation) validated.insert(photo.labels[0]);
  size_t first = 0;
  while (validated.contains(static_cast<float>(first))) ++first;
  LOG_IF(WARNING, first < split.names.size())
      << fmt::format("{} of the {} classes, such as '{}', have no photo to validate with.",
                     split.names.size() - validated.size(), split.names.size(), split.names[first]);
}

}  // namespace

PhotoSplit split_photos(const std::string& photos, const SplitOptions& options) {
  const SplitFolders folders = is_folder(photos) ? find_split_folders(photos) : SplitFolders{};
  if (!folders.validation.empty() && options.share_is_given) {
    throw UserError("--validation cannot go with '{}', which holds the validation photos", folders.validation);
  }
  ImageSet set = read_image_set(folders.training.empty() ? photos : folders.training, options.reading);
  PhotoSplit split{.task = task_of(set, options.reading.use), .was_divided = !folders.validation.empty()};
  give_names(set, split.task);
  split.names = set.names;
  const Random random(options.seed);
  if (split.was_divided) {
    ImageSetReading reading = options.reading;
    reading.class_names = split.names;
    reading.origin_of_names = fmt::format("'{}'", folders.training);
    const ImageSet held = read_image_set(folders.validation, reading);
    split.root = common_root({&set, &held});
    for (CheckedPhoto& each : check_photos(set, split.root, random)) split.training.push_back(std::move(each.photo));
    for (CheckedPhoto& each : check_photos(held, split.root, random)) split.validation.push_back(std::move(each.photo));
  } else {
    split.root = common_root({&set});
    hold_out(check_photos(set, split.root, random), options.validation_share, split);
  }
  check_split(split, photos);
  return split;
}

std::string to_csv(const PhotoSplit& split, const std::vector<LabelledPhoto>& photos) {
  const bool has_classes = split.task == PhotoTask::kClassify;
  std::string text = "image file";
  for (const std::string& title : has_classes ? std::vector<std::string>{"class"} : split.names) {
    text += "," + to_csv_cell(title);
  }
  for (const LabelledPhoto& photo : photos) {
    // Blanks at the start of a cell would be lost.
    text += "\n" + to_csv_cell(trim(photo.name) == photo.name ? photo.name : "./" + photo.name);
    for (const float label : photo.labels) {
      text += "," + (has_classes ? to_csv_cell(split.names[static_cast<size_t>(label)]) : fmt::format("{}", label));
    }
  }
  return text + "\n";
}

}  // namespace cortado

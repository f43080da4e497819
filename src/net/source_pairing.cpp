#include "net/source_pairing.h"

#include <glog/logging.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "layers/record_layer.h"
#include "net/layer_shapes.h"
#include "net/source_uses.h"

namespace cortado {
namespace {

// A layer that reads records.
struct Reader {
  NetLayer* layer = nullptr;
  RecordLayer* records = nullptr;
  RecordLayer::Settings settings;
  int group = 0;  // the first of the layers that it is paired with, or itself
  std::optional<RecordSurvey> surveyed;

  // Its count is 0 if the source cannot be read. Opening the layer then gives the better message.
  const RecordSurvey& survey() {
    try {
      if (!surveyed) surveyed = records->survey();
    } catch (const UserError&) {
      surveyed.emplace();
    }
    return *surveyed;
  }
  bool is_in_order() const { return !settings.order.shuffle && settings.order.rand_skip == 0; }
  std::pair<std::string, std::string> values_read() const { return {settings.source, settings.view}; }
};

// Two layers draw the same window from their random numbers if these are equal.
auto crop_choices(const Transform& transform, Extent image) {
  const Extent crop = transform.result(image);
  Extent room;
  if (transform.resized_crop) {
    room = image;
  } else if (transform.random_crop) {
    room = {image.height + 2 * transform.padding - crop.height, image.width + 2 * transform.padding - crop.width};
  }
  const RectangleRange range = transform.resized_crop.value_or(RectangleRange{0, 0, 0, 0});
  return std::tuple(room, range.min_area, range.max_area, range.min_aspect, range.max_aspect);
}

class SourcePairing {
 public:
  SourcePairing(std::vector<NetLayer>& layers, size_t blobs, bool log) : log_(log) {
    std::vector<int> indices;
    for (int i = 0; i < std::ssize(layers); ++i) {
      auto* records = dynamic_cast<RecordLayer*>(layers[i].layer.get());
      if (records == nullptr) continue;
      in_layer(layers[i], [&] { readers_[i] = {&layers[i], records, records->settings(layers[i].training), i}; });
      indices.push_back(i);
    }
    if (!indices.empty()) uses_ = find_source_uses(layers, blobs, indices);
  }

  void run() {
    share_random_numbers();
    for (const SourcePair& pair : uses_.pairs) {
      Reader &input = readers_.at(pair.input.layer), &target = readers_.at(pair.target.layer);
      if (!pair.is_certain && input.values_read() == target.values_read()) continue;
      if (input.survey().count == 0 || target.survey().count == 0) continue;
      if (!have_the_same_length(input, target, pair.is_certain)) continue;
      join_groups(input.group, target.group);
      check_placement(pair, input, target);
    }
    share_order_within_groups();
    share_parts();
    for (auto& [index, reader] : readers_) {
      std::vector<TargetUse> uses(reader.layer->tops.size());
      for (int top = 0; top < std::ssize(uses); ++top) uses[top] = uses_.targets[{index, top}];
      reader.records->assign(reader.settings.order, std::move(uses));
    }
  }

 private:
  // Layers that read different values share their random numbers, whatever the net does with them. A second reader of
  // the same values is there to see other samples, and goes with the second readers of the others.
  void share_random_numbers() {
    std::map<std::pair<std::string, std::string>, size_t> earlier_readers;
    std::vector<uint64_t> salts;
    for (auto& [index, reader] : readers_) {
      const size_t turn = earlier_readers[reader.values_read()]++;
      if (turn == salts.size()) salts.push_back(reader.layer->salt);
      reader.layer->salt = salts[turn];
    }
  }

  void warn(const std::string& message) { LOG_IF(WARNING, warnings_.insert(message).second) << message; }

  // Warns of two sources that drift apart, or refuses them.
  bool have_the_same_length(Reader& input, Reader& target, bool is_certain) {
    const int64_t count = input.survey().count, batch = input.settings.batch_size;
    const int64_t target_count = target.survey().count, target_batch = target.settings.batch_size;
    if (count == target_count && batch == target_batch) return true;
    if (batch == 0 || target_batch == 0) return false;

    // A batch of 16 frames may go with one label, and a short list of labels may be meant to repeat.
    const int64_t turns = count * target_batch, target_turns = target_count * batch;
    const bool in_order = input.is_in_order() && target.is_in_order();
    if (turns == target_turns && in_order) return false;
    const bool may_repeat = std::max(turns, target_turns) % std::min(turns, target_turns) == 0 && turns != target_turns;
    const std::string facts = fmt::format(
        "'{}' reads {} records from '{}' in batches of {}, but '{}' reads their targets from the {} records of '{}' in "
        "batches of {}, so {}",
        input.layer->name, count, input.settings.source, batch, target.layer->name, target_count,
        target.settings.source, target_batch,
        turns == target_turns ? "shuffle and rand_skip cannot keep them in step" : "the two drift apart");
    if (is_certain && !may_repeat) {
      throw UserError(target.layer->where, "layer {}", facts)
          .hint("give both layers the same batch_size, and sources with one record for each sample");
    }
    warn(fmt::format("Layer {}. If they belong together, give both the same length and batch_size.", facts));
    return false;
  }

  void join_groups(int one, int other) {
    for (auto& [index, reader] : readers_) {
      if (reader.group == std::max(one, other)) reader.group = std::min(one, other);
    }
  }

  // Targets that are images themselves must be mirrored and cropped as their inputs are.
  void check_placement(const SourcePair& pair, Reader& input, Reader& target) {
    const auto extent_of = [](Reader& reader, size_t top) {
      const std::vector<Extent>& extents = reader.survey().extents;
      return top < extents.size() ? extents[top] : Extent{};
    };
    const Extent image = extent_of(input, pair.input.top), map = extent_of(target, pair.target.top);
    if (std::min({image.height, image.width, map.height, map.width}) <= 1) return;
    const Transform &one = input.settings.transform, &other = target.settings.transform;
    const std::string both = fmt::format("Layer '{}' reads images and layer '{}' a target for each of their pixels",
                                         input.layer->name, target.layer->name);
    if (one.mirror != other.mirror) {
      warn(fmt::format("{}, but only '{}' has mirror, so half of the targets do not fit. Set it in both or in neither.",
                       both, (one.mirror ? input : target).layer->name));
    }
    const std::pair<const char*, bool> moves[] = {{"vertical_flip", one.vertical_flip != other.vertical_flip},
                                                  {"max_rotation", one.max_rotation != other.max_rotation},
                                                  {"rand_augment", one.rand_augment != other.rand_augment}};
    for (const auto& [field, differs] : moves) {
      if (differs) warn(fmt::format("{}, but they differ in {}, so the targets do not fit.", both, field));
    }
    if (crop_choices(one, image) != crop_choices(other, map)) {
      warn(fmt::format(
          "{}, but their random crops fall in different places. They are {}x{} and {}x{}; give both the same size "
          "and the same crop.",
          both, image.height, image.width, map.height, map.width));
    }
  }

  // Not every layer has shuffle and rand_skip, so what one of a group asks for holds for all.
  void share_order_within_groups() {
    for (auto& [index, reader] : readers_) {
      OrderOptions& order = readers_.at(reader.group).settings.order;
      order.shuffle |= reader.settings.order.shuffle;
      order.rand_skip = std::max(order.rand_skip, reader.settings.order.rand_skip);
    }
    for (auto& [index, reader] : readers_) {
      const Reader& first = readers_.at(reader.group);
      if (&first == &reader) continue;
      reader.layer->salt = first.layer->salt;
      reader.settings.order = first.settings.order;
      LOG_IF(INFO, log_ && !reader.is_in_order())
          << "Layers " << first.layer->name << " and " << reader.layer->name << " read their records in the same order";
    }
  }

  // HDF5 files are shuffled one at a time, so the sources that go with them are shuffled in the same parts.
  void share_parts() {
    const auto shuffles_files = [](const auto& entry) {
      return entry.second.settings.order.shuffle && entry.second.settings.has_files;
    };
    if (readers_.size() < 2 || std::none_of(readers_.begin(), readers_.end(), shuffles_files)) return;
    std::map<std::pair<uint64_t, int64_t>, std::vector<int64_t>> ends;  // by salt and length
    const auto ends_of = [&](Reader & reader) -> auto& { return ends[{reader.layer->salt, reader.survey().count}]; };
    for (auto& [index, reader] : readers_) {
      if (!reader.settings.order.shuffle) continue;
      const std::vector<int64_t>& own = reader.survey().file_ends;
      std::vector<int64_t>& shared = ends_of(reader);
      std::vector<int64_t> merged;
      std::set_union(shared.begin(), shared.end(), own.begin(), own.end(), std::back_inserter(merged));
      shared = std::move(merged);
    }
    for (auto& [index, reader] : readers_) {
      if (reader.settings.order.shuffle) reader.settings.order.part_ends = ends_of(reader);
    }
  }

  bool log_;
  std::map<int, Reader> readers_;  // by their place in the net
  SourceUses uses_;
  std::set<std::string> warnings_;
};

}  // namespace

void pair_sources(std::vector<NetLayer>& layers, size_t blobs, const NetOptions& options) {
  SourcePairing(layers, blobs, options.log).run();
}

}  // namespace cortado

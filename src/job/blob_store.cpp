#include "job/blob_store.h"

#include <algorithm>

#include "job/recipes.h"
#include "layers/row_lists.h"
#include "net/graph_wiring.h"
#include "net/hosted_layer.h"
#include "net/layer_shapes.h"

namespace cortado {
namespace {

using Gradients = TraceOptions::Gradients;

// By blob: whether a loss depends on it.
std::vector<bool> find_blobs_under_a_loss(const Net& net) {
  std::vector<bool> is_under(net.blobs().size());
  for (auto layer = net.layers().rbegin(); layer != net.layers().rend(); ++layer) {
    bool reaches = false;
    for (const int top : layer->tops) {
      if (net.blobs()[top].loss_weight != 0) is_under[top] = true;
      reaches = reaches || is_under[top];
    }
    for (size_t i = 0; reaches && i < layer->bottoms.size(); ++i) {
      if (layer->propagate_down[i]) is_under[layer->bottoms[i]] = true;
    }
  }
  return is_under;
}

StoredPass pass_through(const Net& net, int first, int last) {
  const int layers = static_cast<int>(net.layers().size());
  if (last == INT_MAX) last = layers - 1;
  if (first < 0 || first > last || last >= layers) {
    throw UserError("a pass cannot run through layers {} to {} of a net that has {}", first, last, layers);
  }
  return {.first = first, .last = last};
}

bool is_padded(const Net& net, int blob) { return net.blobs()[blob].padded_axis >= 0; }

bool runs(const StoredPass& pass, int layer) { return pass.first <= layer && layer <= pass.last; }

}  // namespace

BlobStore::BlobStore(NetRunner& runner)
    : runner_(runner),
      readers_(net().blobs().size()),
      data_(net().blobs().size()),
      diffs_(net().blobs().size()),
      feed_{.specs = net().feed_specs()},
      random_keys_(2 * net().layers().size()),
      has_run_(net().layers().size()) {
  std::map<std::string, int> firsts;
  for (int blob = 0; blob < std::ssize(net().blobs()); ++blob) {
    const std::string& name = net().blobs()[blob].name;
    const int first = name.empty() ? blob : firsts.try_emplace(name, blob).first->second;
    first_of_name_.push_back(first);
    names_[first].data = names_[first].diff = blob;
  }
  for (int layer = 0; layer < std::ssize(net().layers()); ++layer) {
    const std::vector<int>& bottoms = net().layers()[layer].bottoms;
    for (int i = 0; i < std::ssize(bottoms); ++i) readers_[bottoms[i]].emplace_back(layer, i);
  }
}

void BlobStore::keep_all() {
  keeps_all_ = true;
  for (int blob = 0; blob < std::ssize(data_); ++blob) {
    keep_data(blob);
    keep_diff(blob);
    // State is zero when it is allocated.
    if (!data_[blob]) data_[blob] = net().blobs()[blob].shape;
  }
}

int BlobStore::kind_of(const StoredPass& pass) {
  for (const auto& known : kinds_) {
    if (known.first == pass) return known.second;
  }
  const int kind = runner_.add_pass(pass.gradients == Gradients::kNone ? "forward" : "backward", stored_pass(pass));
  kinds_.emplace_back(pass, kind);
  return kind;
}

// What the layers read of those before them. As in Caffe, a forward pass takes whatever was last written under a name.
void BlobStore::add_earlier_blobs(StoredPass& pass) {
  const auto add = [&](int blob) {
    if (net().blobs()[blob].producer >= pass.first) return;
    const int source = pass.gradients == Gradients::kNone ? name_of(blob).data : blob;
    if (!has_data(source)) {
      throw UserError("a pass from layer '{}' needs the blob '{}', which no earlier pass has kept",
                      net().layers()[pass.first].name, net().blobs()[blob].name);
    }
    CORTADO_ASSERT(!omitted_data_.contains(source));
    pass.read[blob] = {data_key(net(), source), *data_[source]};
  };
  for (int index = pass.first; index <= pass.last; ++index) {
    const NetLayer& layer = net().layers()[index];
    for (const int blob : layer.bottoms) add(blob);
    if (layer.padding_from >= 0) add(net().layers()[layer.padding_from].tops[0]);
    if (layer.graph_from >= 0 && layer.graph_from < pass.first && !has_run_[layer.graph_from]) {
      throw UserError("layer '{}' needs the graph of layer '{}', which has not run", layer.name,
                      net().layers()[layer.graph_from].name);
    }
  }
}

StoredPass BlobStore::describe(const ForwardOptions& options) {
  StoredPass pass = pass_through(net(), options.first, options.last);
  add_earlier_blobs(pass);
  for (const int blob : options.held) {
    CORTADO_ASSERT(has_data(blob));
    if (runs(pass, net().blobs()[blob].producer)) pass.read[blob] = {data_key(net(), blob), *data_[blob]};
  }
  for (const int blob : kept_data_) {
    if (runs(pass, net().blobs()[blob].producer) && !options.held.contains(blob)) pass.written.insert(blob);
  }
  for (const int blob : options.omitted) pass.written.erase(blob);
  if (!options.omitted.empty()) pass.copied = options.held;
  return pass;
}

void BlobStore::plan_forward(const ForwardOptions& options) { kind_of(describe(options)); }

// Returns their feeders.
std::set<int> BlobStore::take_shapes_of_held_inputs(const std::set<int>& held) {
  std::set<int> feeders;
  for (int feeder = 0; feeder < std::ssize(net().feeders()); ++feeder) {
    const std::vector<int>& tops = net().layers()[net().feeders()[feeder].layer].tops;
    const auto is_held = [&](int top) { return held.contains(top); };
    if (net().feeders()[feeder].kind != Feeder::Kind::kHost || !std::ranges::all_of(tops, is_held)) continue;
    for (size_t i = 0; i < tops.size(); ++i) feed_.specs[feeder][i] = {*data_[tops[i]]};
    feeders.insert(feeder);
  }
  return feeders;
}

float BlobStore::forward(const ForwardOptions& options) {
  CORTADO_ASSERT(omitted_data_.empty() && omitted_diffs_.empty());
  const StoredPass pass = describe(options);
  std::fill(has_run_.begin() + pass.first, has_run_.begin() + pass.last + 1, false);
  runner_.refill(feed_, pass.first, pass.last, take_shapes_of_held_inputs(options.held));
  PendingPass pending = runner_.start(kind_of(pass), feed_);

  // The blobs have changed by now, even if a check has failed.
  const std::span<const float> key = feed_.inputs.at(Net::kRandomKeyInput).as<float>();
  for (int layer = pass.first; layer <= pass.last; ++layer) {
    has_run_[layer] = true;
    std::ranges::copy(key, random_keys_.begin() + 2 * int64_t{layer});
    for (const int blob : net().layers()[layer].tops) {
      held_.erase(blob);
      if (options.held.contains(blob)) held_.insert(blob);
      data_[blob].reset();
      if (!kept_data_.contains(blob) && !options.held.contains(blob)) continue;
      name_of(blob).data = blob;
      const int axis = net().blobs()[blob].padded_axis;
      data_[blob] = pending.blob_shape(blob);
      if (axis >= 0) data_[blob] = without_idle_rows(*data_[blob], axis, read_data(blob).as<float>());
    }
  }
  omitted_data_ = options.omitted;
  for (const int blob : pass.copied) held_copies_[blob] = {held_copy_key(net(), blob), *data_[blob]};
  pending.finish();
  net().flush_sinks();
  return pending.output(kLossOutput)[0];
}

void BlobStore::reshape() {
  CORTADO_ASSERT(keeps_all_);
  const std::vector<std::optional<Shape>> before = data_;
  for (const NetLayer& layer : net().layers()) in_layer(layer, [&] { reshape_layer(layer); });
  if (data_ != before) forget_omitted();
}

void BlobStore::reshape_layer(const NetLayer& layer) {
  std::vector<Shape> bottoms;
  bottoms.reserve(layer.bottoms.size());
  for (const int blob : layer.bottoms) bottoms.push_back(*data_[blob]);
  std::vector<TensorSpec> feeds;
  const bool makes_lists = dynamic_cast<const ListMaker*>(layer.layer.get()) != nullptr;
  if (runs_on_host(layer) && !makes_lists) {
    feeds = layer.hosted->reshape(bottoms);
  } else if (makes_lists || bottoms.empty() || feeder_read_by(layer, net().layers()) >= 0) {
    // These shapes come with the data.
    for (const int top : layer.tops) data_[top] = data_[bottoms.empty() ? latest_data(top) : top];
    return;
  }
  const LayerShapes shapes(layer, std::move(bottoms), feeds);
  for (size_t i = 0; i < layer.params.size(); ++i) {
    if (shapes.params().at(i).shape == layer.params[i].shape) continue;
    throw UserError("this input needs weights of {}, but they were set up as {}", shapes.params()[i].shape.to_string(),
                    layer.params[i].shape.to_string());
  }
  for (int i = 0; i < shapes.num_tops(); ++i) data_[layer.tops[i]] = shapes.top(i);
}

// A blob that only later layers read starts from its diff. One that is also read in the range starts from what the
// later readers gave, since its diff may hold the share of the others already.
void BlobStore::add_seeds_of_range(StoredPass& pass) {
  const bool all = pass.gradients == Gradients::kAll || net().force_backward();
  const std::vector<bool> is_under_a_loss = find_blobs_under_a_loss(net());
  for (int blob = 0; blob < std::ssize(data_); ++blob) {
    if (!has_data(blob) || is_padded(net(), blob) || !(all || is_under_a_loss[blob])) continue;
    if (std::ranges::any_of(readers_[blob], [&](const BlobReader& reader) { return runs(pass, reader.first); })) {
      for (const BlobReader& reader : readers_[blob]) {
        const auto stored = reader_diffs_.find(reader);
        if (reader.first <= pass.last || stored == reader_diffs_.end() || stored->second != *data_[blob]) continue;
        pass.seeds[blob].push_back({reader_diff_key(net(), reader), stored->second});
      }
    } else if (const int source = name_of(blob).diff; runs(pass, net().blobs()[blob].producer)) {
      if (diffs_[source] != data_[blob]) {
        // Where the gradient is forced, the layer runs backward even from zeros. A host layer can tell.
        if (!all || net().blobs()[blob].loss_weight != 0) continue;
        write_diff(source, *data_[blob], std::vector<float>(data_[blob]->count()));
      }
      pass.seeds[blob].push_back({diff_key(net(), source), *diffs_[source]});
      // That of a loss holds its weight, unless only its later readers have written it.
      if (readers_[blob].empty()) pass.unweighted.insert(blob);
    }
  }
}

StoredPass BlobStore::describe(const BackwardOptions& options) {
  StoredPass pass = pass_through(net(), options.first, options.last);
  CORTADO_ASSERT(options.gradients != Gradients::kNone);
  pass.gradients = options.gradients;
  pass.adds_to_param_diffs = options.adds_to_param_diffs;
  add_earlier_blobs(pass);
  for (int index = pass.first; index <= pass.last; ++index) {
    const NetLayer& layer = net().layers()[index];
    if (!has_run_[index] && !keeps_all_)
      throw UserError("layer '{}' has not run forward, so it cannot run backward", layer.name);
    for (const int blob : layer.tops) {
      // A list is stored without its idle rows, so reading it would take a Program for each number of rows.
      const bool is_remade = is_padded(net(), blob) && has_run_[index] && !held_.contains(blob);
      if (has_data(blob) && !omitted_data_.contains(blob) && !is_remade)
        pass.read[blob] = {data_key(net(), blob), *data_[blob]};
      if (held_.contains(blob)) pass.detached.insert(blob);
      if (kept_diffs_.contains(blob)) pass.written.insert(blob);
    }
    for (int i = 0; i < std::ssize(layer.bottoms); ++i) {
      if (!kept_diffs_.contains(layer.bottoms[i])) continue;
      pass.written.insert(layer.bottoms[i]);
      if (is_split(layer.bottoms[i]) && !options.seeds) pass.written_readers.emplace(index, i);
    }
  }
  if (!options.seeds) {
    add_seeds_of_range(pass);
    // No layer writes the diff of an output, so one that the pass does not start from stays as it is.
    std::erase_if(pass.written, [&](int blob) {
      return readers_[blob].empty() && diffs_[blob] == data_[blob] && has_diff(blob) && !pass.seeds.contains(blob);
    });
    return pass;
  }
  for (const int blob : *options.seeds) {
    CORTADO_ASSERT(has_diff(blob) && runs(pass, net().blobs()[blob].producer));
    pass.seeds[blob].push_back({diff_key(net(), blob), *diffs_[blob]});
  }
  return pass;
}

PendingPass BlobStore::start_with_earlier_keys(const StoredPass& pass) {
  return runner_.start(kind_of(pass), feed_, {{kRandomKeysInput, std::as_bytes(std::span(random_keys_))}});
}

void BlobStore::backward(const BackwardOptions& options) {
  CORTADO_ASSERT(omitted_diffs_.empty());
  const StoredPass pass = describe(options);
  StoredPass stored = pass;
  for (const int blob : options.omitted) {
    stored.written.erase(blob);
    for (const BlobReader& reader : readers_[blob]) stored.written_readers.erase(reader);
  }
  for (auto& entry : *feed_.host_results) entry.second.gradients.clear();
  PendingPass pending = start_with_earlier_keys(stored);
  omitted_diffs_ = options.omitted;
  last_gradients_ = options.gradients;

  for (int layer = pass.first; layer <= pass.last; ++layer) {
    for (const int blob : net().layers()[layer].tops) {
      if (!kept_diffs_.contains(blob)) diffs_[blob].reset();
    }
  }
  // Of the blobs of one name, the first is the last to be written.
  for (auto blob = pass.written.rbegin(); blob != pass.written.rend(); ++blob) {
    diffs_[*blob] = is_padded(net(), *blob) && has_data(*blob) ? *data_[*blob] : pending.blob_shape(*blob);
    name_of(*blob).diff = *blob;
  }
  for (const BlobReader& reader : pass.written_readers) {
    reader_diffs_[reader] = pending.blob_shape(net().layers()[reader.first].bottoms[reader.second]);
  }
  pending.finish();
}

}  // namespace cortado

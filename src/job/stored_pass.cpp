#include "job/stored_pass.h"

#include <climits>

#include "ir/builder.h"
#include "job/recipes.h"
#include "layers/helpers.h"
#include "net/host_call.h"
#include "net/hosted_layer.h"

namespace cortado {
namespace {

using Gradients = TraceOptions::Gradients;

class StoredPassTracer {
 public:
  StoredPassTracer(const StoredPass& pass, const Net& net, Builder& builder)
      : pass_(pass), net_(net), builder_(builder) {}

  Trace run(const FeedSpecs& specs) && {
    const bool is_forward = pass_.gradients == Gradients::kNone;
    const bool is_fresh = is_forward && !pass_.is_repeat;
    TraceOptions options{
        .gradients = pass_.gradients,
        .side_effects = is_fresh,
        .first = pass_.first,
        .last = pass_.last,
        .unweighted = pass_.unweighted,
        .detached = pass_.detached,
        .earlier_state = is_fresh ? TraceOptions::EarlierState::kSave : TraceOptions::EarlierState::kRead};
    if (!is_fresh) options.random_keys = builder_.input(kRandomKeysInput, {Shape{2 * std::ssize(net_.layers())}});
    for (const auto& [blob, slot] : pass_.read) options.blobs[blob] = read(slot);
    for (const auto& [blob, terms] : pass_.seeds) {
      Value& seed = options.blob_gradients[blob];
      for (const StoredPass::Slot& term : terms) seed = accumulate(seed, read(term));
    }
    trace_ = net_.trace(builder_, specs, options);
    begin_ = specs.tail_of ? specs.tail_of->layer : 0;
    end_ = trace_.call ? trace_.call->layer : INT_MAX;
    if (is_forward) {
      store_data();
    } else {
      store_diffs();
      if (!specs.tail_of && !pass_.is_repeat) store_param_diffs();
    }
    return std::move(trace_);
  }

 private:
  Value read(const StoredPass::Slot& slot, StateRole role = StateRole::kOther) {
    const Value value = builder_.state(slot.key, slot.shape, role);
    builder_.buffer(builder_.view(value).buffer).resizable = true;
    sizes_[slot.key] = slot.shape.count();
    return value;
  }

  void write(const std::string& key, Value value, const Shape& shape) {
    if (const auto size = sizes_.find(key); size != sizes_.end() && size->second != shape.count()) {
      throw UserError("this pass would change the size of a blob that it also starts from")
          .hint("start at the layer that first produces the blob");
    }
    read({key, shape});
    builder_.store(key, value ? value : builder_.constant(0, shape), StateRole::kOther);
  }

  // Whether it is one of this Program's layers, where the host's layers cut the pass.
  bool is_own(int layer) const { return begin_ <= layer && layer < end_; }

  void store_data() {
    builder_.output(kLossOutput, trace_.loss);
    const auto store = [&](int blob, const std::string& key) {
      if (!is_own(net_.blobs()[blob].producer)) return;
      builder_.set_origin(net_.blobs()[blob].producer, Stage::kForward);
      write(key, trace_.blobs[blob], trace_.blobs[blob].shape());
    };
    for (const int blob : pass_.written) store(blob, data_key(net_, blob));
    for (const int blob : pass_.copied) store(blob, held_copy_key(net_, blob));
  }

  void store_diffs() {
    for (const int blob : pass_.written) {
      if (!is_own(net_.blobs()[blob].producer)) continue;
      builder_.set_origin(net_.blobs()[blob].producer, Stage::kBackward);
      write(diff_key(net_, blob), trace_.blob_gradients[blob], trace_.blobs[blob].shape());
    }
    for (const BlobReader& reader : pass_.written_readers) {
      // The gradients that the host gives arrive in the caller.
      const NetLayer& layer = net_.layers()[reader.first];
      if (runs_on_host(layer) ? reader.first != end_ : !is_own(reader.first)) continue;
      builder_.set_origin(reader.first, Stage::kBackward);
      Value total;
      for (const Value term : trace_.bottom_gradients[reader]) total = accumulate(total, term);
      write(reader_diff_key(net_, reader), total, trace_.blobs[layer.bottoms[reader.second]].shape());
    }
  }

  void store_param_diffs() {
    for (int i = static_cast<int>(net_.params().size()); i-- > 0;) {
      Value gradient = trace_.param_gradients[i];
      if (!gradient && (pass_.adds_to_param_diffs || !trace_.params[i])) continue;
      const Parameter& param = net_.params()[i];
      builder_.set_origin(param.layer, Stage::kBackward);
      const Value before = read({param_diff_key(net_, i), param.shape}, StateRole::kGradients);
      if (pass_.adds_to_param_diffs) gradient = before + gradient;
      write(param_diff_key(net_, i), gradient, param.shape);
    }
  }

  const StoredPass& pass_;
  const Net& net_;
  Builder& builder_;
  Trace trace_;
  int begin_ = 0, end_ = 0;
  std::map<std::string, int64_t> sizes_;  // by key
};

}  // namespace

std::string data_key(const Net& net, int blob) { return fmt::format("blobs/{}/data{}", net.options().name, blob); }

std::string held_copy_key(const Net& net, int blob) { return data_key(net, blob) + "/copy"; }

std::string diff_key(const Net& net, int blob) { return fmt::format("blobs/{}/diff{}", net.options().name, blob); }

std::string reader_diff_key(const Net& net, const BlobReader& reader) {
  return fmt::format("blobs/{}/reader_diff{}.{}", net.options().name, reader.first, reader.second);
}

std::string param_diff_key(const Net& net, int param) {
  return fmt::format("blobs/{}/param_diff{}", net.options().name, param);
}

PassRecipe stored_pass(StoredPass pass) {
  return [pass = std::move(pass)](const Net& net, Builder& builder, const FeedSpecs& specs) {
    return StoredPassTracer(pass, net, builder).run(specs);
  };
}

}  // namespace cortado

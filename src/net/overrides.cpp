#include "net/overrides.h"

#include <algorithm>

#include "base/suggest.h"
#include "layers/inputs.h"
#include "layers/sources.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

// Each kind of source has a batch_size in its own options. One that is unset and has no default stays so.
void set_batch_size_fields(caffe::LayerParameter& layer, int64_t batch_size) {
  if (batch_size > Shape::kMaxCount) throw UserError("a batch size of {} is too large", batch_size);
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  caffe::LayerParameter::GetReflection()->ListFields(layer, &fields);
  for (const auto* field : fields) {
    if (field->is_repeated() || field->message_type() == nullptr) continue;
    const auto* size = field->message_type()->FindFieldByName("batch_size");
    if (size == nullptr) continue;
    google::protobuf::Message* options = caffe::LayerParameter::GetReflection()->MutableMessage(&layer, field);
    if (size->has_default_value() || options->GetReflection()->HasField(*options, size)) {
      options->GetReflection()->SetUInt32(options, size, static_cast<uint32_t>(batch_size));
    }
  }
}

// The batch is the first axis of the first top. A top that starts with another size is not a batch, and stays.
void set_batch_axes(std::vector<Shape>& shapes, int64_t batch_size) {
  if (shapes.empty() || shapes[0].rank() == 0) return;
  const int64_t old_size = shapes[0][0];
  for (Shape& shape : shapes) {
    if (shape.rank() > 0 && shape[0] == old_size) shape = shape.with(0, batch_size);
  }
}

}  // namespace

void check_shape_names(const caffe::NetParameter& net, const NetOptions& options) {
  std::vector<std::string> tops;
  for (const caffe::LayerParameter& layer : net.layer()) {
    if (is_source_layer(layer)) tops.insert(tops.end(), layer.top().begin(), layer.top().end());
  }
  for (const auto& entry : options.shapes) {
    if (std::find(tops.begin(), tops.end(), entry.first) != tops.end()) continue;
    throw UserError("--shape names '{}', which is not a top of a data layer", entry.first)
        .hint(did_you_mean_or_list(entry.first, tops));
  }
}

void apply_overrides(caffe::LayerParameter& layer, const NetOptions& options) {
  const SourceKind kind = source_kind(layer);
  if (kind == SourceKind::kNone) return;
  if (options.batch_size > 0) set_batch_size_fields(layer, options.batch_size);

  std::vector<Shape> shapes = declared_shapes(layer);
  const bool declared = !shapes.empty();
  const bool named = std::any_of(layer.top().begin(), layer.top().end(),
                                 [&](const std::string& top) { return options.shapes.contains(top); });
  if (!named && (!declared || (kind == SourceKind::kMemory && !options.feed_inputs))) return;

  shapes.resize(layer.top_size());
  for (int i = 0; i < layer.top_size(); ++i) {
    if (const auto found = options.shapes.find(layer.top(i)); found != options.shapes.end()) {
      shapes[i] = found->second;
    } else if (!declared) {
      throw UserError("--shape gives some of its tops, but not '{}'", layer.top(i))
          .hint("name every top, as in --shape=data:32x3x224x224,label:32");
    }
  }
  if (options.batch_size > 0) set_batch_axes(shapes, options.batch_size);
  stand_in_for_source(layer, shapes);
}

}  // namespace cortado

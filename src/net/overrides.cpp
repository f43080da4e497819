#include "net/overrides.h"

#include <algorithm>

#include "base/suggest.h"
#include "layers/inputs.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

bool is_data_layer(const caffe::LayerParameter& layer) {
  return layer.bottom_size() == 0 && layer.type() != "Parameter";
}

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

void write_shapes(const std::vector<Shape>& shapes, google::protobuf::RepeatedPtrField<caffe::BlobShape>& list) {
  list.Clear();
  for (const Shape& shape : shapes) list.Add()->mutable_dim()->Add(shape.dims().begin(), shape.dims().end());
}

}  // namespace

void check_shape_names(const caffe::NetParameter& net, const NetOptions& options) {
  std::vector<std::string> tops;
  for (const caffe::LayerParameter& layer : net.layer()) {
    if (is_data_layer(layer)) tops.insert(tops.end(), layer.top().begin(), layer.top().end());
  }
  for (const auto& entry : options.shapes) {
    if (std::find(tops.begin(), tops.end(), entry.first) != tops.end()) continue;
    throw UserError("--shape names '{}', which is not a top of a data layer", entry.first)
        .hint(did_you_mean_or_list(entry.first, tops));
  }
}

void apply_overrides(caffe::LayerParameter& layer, const NetOptions& options) {
  if (!is_data_layer(layer)) return;
  if (options.batch_size > 0) set_batch_size_fields(layer, options.batch_size);

  std::vector<Shape> shapes = declared_shapes(layer);
  const bool declared = !shapes.empty();
  const bool named = std::any_of(layer.top().begin(), layer.top().end(),
                                 [&](const std::string& top) { return options.shapes.contains(top); });
  if (!named && (!declared || (layer.type() == "MemoryData" && !options.feed_inputs))) return;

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

  if (layer.type() == "DummyData") {
    caffe::DummyDataParameter resized;
    *resized.mutable_data_filler() = layer.dummy_data_param().data_filler();
    write_shapes(shapes, *resized.mutable_shape());
    *layer.mutable_dummy_data_param() = resized;
  } else {
    layer.set_type("Input");
    write_shapes(shapes, *layer.mutable_input_param()->mutable_shape());
  }
}

}  // namespace cortado

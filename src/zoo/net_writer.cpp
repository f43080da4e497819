#include "zoo/net_writer.h"

#include <google/protobuf/text_format.h>

#include <algorithm>

#include "cortado/error.h"

namespace cortado::zoo {

NetWriter::NetWriter(const Request& request, int usual_image_size, int smallest)
    : request_(request), image_size_(request.image_size != 0 ? request.image_size : usual_image_size) {
  constexpr int kLargestImage = 1 << 14;
  if (request.classes < 1) throw UserError("the number of classes is {}, and must be at least 1", request.classes);
  if (image_size_ < smallest || image_size_ > kLargestImage) {
    throw UserError("the image size is {}, and must lie between {} and {} for this net", image_size_, smallest,
                    kLargestImage);
  }
  if (!(request.drop_path >= 0 && request.drop_path < 1)) {
    throw UserError("drop_path is {}, and must be at least 0 and below 1", request.drop_path);
  }
  net_.set_name(request.architecture);
  layer(input(), "Input", {}, fmt::format("input_param {{ shape {{ dim: [1, 3, {0}, {0}] }} }}", image_size_));
}

void NetWriter::add(const std::string& name, const std::string& type, const std::vector<std::string>& bottoms,
                    const std::string& top, const std::string& options) {
  caffe::LayerParameter& layer = *net_.add_layer();
  CORTADO_ASSERT(google::protobuf::TextFormat::ParseFromString(options, &layer));
  layer.set_name(name);
  layer.set_type(type);
  for (const std::string& bottom : bottoms) layer.add_bottom(bottom);
  layer.add_top(top);
}

std::string NetWriter::layer(const std::string& name, const std::string& type, const std::vector<std::string>& bottoms,
                             const std::string& options) {
  add(name, type, bottoms, name, options);
  return name;
}

std::string NetWriter::in_place(const std::string& name, const std::string& type, const std::string& x,
                                const std::string& options) {
  add(name, type, {x}, x, options);
  return x;
}

std::string NetWriter::convolution(const std::string& name, const std::string& x, const Filter& filter,
                                   const std::string& filler) {
  std::string fields =
      fmt::format("num_output: {} kernel_size: {} weight_filler {}", filter.outputs, filter.kernel, filler);
  if (filter.stride > 1) fields += fmt::format(" stride: {}", filter.stride);
  if (filter.pad > 0) fields += fmt::format(" pad: {}", filter.pad);
  if (filter.groups > 1) fields += fmt::format(" group: {}", filter.groups);
  if (!filter.has_bias) fields += " bias_term: false";
  return layer(name, "Convolution", {x}, fmt::format("convolution_param {{ {} }}", fields));
}

std::string NetWriter::global_average(const std::string& name, const std::string& x) {
  return layer(name, "Pooling", {x}, "pooling_param { pool: AVE global_pooling: true }");
}

std::string NetWriter::residual(const std::string& name, const std::string& skipped, const std::string& branch,
                                int index, int count) {
  const double ratio = double{request_.drop_path} * index / std::max(count - 1, 1);
  if (ratio > 0)
    in_place(name + ".drop_path", "DropPath", branch, fmt::format("drop_path_param {{ ratio: {:.6g} }}", ratio));
  return layer(name, "Add", {skipped, branch});
}

caffe::NetParameter NetWriter::finish(const std::string& name, const std::string& features) && {
  add(name, "InnerProduct", {features}, "logits",
      fmt::format("inner_product_param {{ num_output: {} weight_filler {} }}", request_.classes, kSmallNormal));
  return std::move(net_);
}

}  // namespace cortado::zoo

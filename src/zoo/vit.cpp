// The Vision Transformer (Dosovitskiy et al., 2021), which classifies by its class token.

#include <cmath>

#include "cortado/error.h"
#include "zoo/families.h"
#include "zoo/net_writer.h"

namespace cortado::zoo {
namespace {

// Those from `attention_norm` on follow the name of their block.
struct VitNames {
  std::string patches, class_token, positions, blocks, last_norm, head;
  std::string attention_norm, attention;
  std::vector<std::string> projections;  // q, k and v, or all three in one
  std::string attention_output, mlp_norm, mlp_input, mlp_output;
};

VitNames names_of(Naming naming) {
  if (naming == Naming::kTimm) {
    return {"patch_embed.proj", "cls_token",  "pos_embed", "blocks",   "norm",    "head", ".norm1", ".attn",
            {".attn.qkv"},      ".attn.proj", ".norm2",    ".mlp.fc1", ".mlp.fc2"};
  }
  return {"vit.embeddings.patch_embeddings.projection",
          "vit.embeddings.cls_token",
          "vit.embeddings.position_embeddings",
          "vit.encoder.layer",
          "vit.layernorm",
          "classifier",
          ".layernorm_before",
          ".attention",
          {".attention.attention.query", ".attention.attention.key", ".attention.attention.value"},
          ".attention.output.dense",
          ".layernorm_after",
          ".intermediate.dense",
          ".output.dense"};
}

class VitWriter {
 public:
  VitWriter(const VitSizes& sizes, const Request& request)
      : sizes_(sizes), names_(names_of(request.naming)), net_(request, sizes.image_size, sizes.patch) {}

  caffe::NetParameter write() && {
    std::string x = tokens();
    for (int i = 0; i < sizes_.depth; ++i) x = block(x, i);
    // The last norm treats each token alone, so it need only see the one that counts.
    x = norm(names_.last_norm, net_.layer("class_features", "Gather", {x}, "gather_param { axis: 1 index: 0 }"));
    return std::move(net_).finish(names_.head, x);
  }

 private:
  std::string norm(const std::string& name, const std::string& x) {
    return net_.layer(name, "LayerNorm", {x}, fmt::format("layer_norm_param {{ eps: {} }}", sizes_.eps));
  }
  std::string linear(const std::string& name, const std::string& x, int outputs, bool has_bias = true) {
    return net_.layer(name, "InnerProduct", {x},
                      fmt::format("inner_product_param {{ num_output: {} axis: 2 {} weight_filler {} }}", outputs,
                                  has_bias ? "" : "bias_term: false", kSmallNormal));
  }
  std::string learnt_tokens(const std::string& name, int count) {
    return net_.layer(
        name, "Parameter", {},
        fmt::format("parameter_param {{ shape {{ dim: [1, {}, {}] }} filler {} }}", count, sizes_.width, kSmallNormal));
  }

  std::string tokens() {
    std::string x =
        net_.convolution(names_.patches, net_.input(), {sizes_.width, sizes_.patch, sizes_.patch}, kSmallNormal);
    x = net_.layer("patch_columns", "Flatten", {x}, "flatten_param { axis: 2 }");
    x = net_.layer("patches", "Permute", {x}, "permute_param { order: [0, 2, 1] }");
    const std::string first = net_.layer("class_tokens", "Expand", {learnt_tokens(names_.class_token, 1), x},
                                         "expand_param { shape { dim: [0, 1, 1] } }");
    x = net_.layer("tokens", "Concat", {first, x});
    const int side = net_.image_size() / sizes_.patch;
    return net_.layer("placed_tokens", "Add", {x, learnt_tokens(names_.positions, side * side + 1)});
  }

  std::string block(std::string x, int index) {
    const std::string name = fmt::format("{}.{}", names_.blocks, index),
                      normalized = norm(name + names_.attention_norm, x);
    const int outputs = names_.projections.size() == 1 ? 3 * sizes_.width : sizes_.width;
    std::vector<std::string> parts;
    parts.reserve(names_.projections.size());
    for (const std::string& part : names_.projections)
      parts.push_back(linear(name + part, normalized, outputs, sizes_.qkv_bias));
    std::string y = net_.layer(name + names_.attention, "Attention", parts,
                               fmt::format("attention_param {{ heads: {} }}", sizes_.heads));
    x = net_.residual(name + ".attended", x, linear(name + names_.attention_output, y, sizes_.width), index,
                      sizes_.depth);

    y = linear(name + names_.mlp_input, norm(name + names_.mlp_norm, x), sizes_.mlp_width);
    y = linear(name + names_.mlp_output, net_.in_place(name + ".act", "GELU", y), sizes_.width);
    return net_.residual(name, x, y, index, sizes_.depth);
  }

  VitSizes sizes_;
  VitNames names_;
  NetWriter net_;
};

}  // namespace

caffe::NetParameter make_vit(const VitSizes& sizes, const Request& request) {
  const auto expect = [](const char* what, int size, int most) {
    if (size < 1 || size > most) throw UserError("the ViT's {} is {}, and must lie between 1 and {}", what, size, most);
  };
  expect("patch size", sizes.patch, 1 << 10);
  expect("width", sizes.width, 1 << 16);
  expect("depth", sizes.depth, 1 << 10);
  expect("number of heads", sizes.heads, sizes.width);
  expect("MLP width", sizes.mlp_width, 1 << 18);
  if (sizes.width % sizes.heads != 0)
    throw UserError("the ViT's {} heads do not divide its width of {}", sizes.heads, sizes.width);
  if (!(sizes.eps >= 0 && std::isfinite(sizes.eps)))
    throw UserError("the ViT's eps is {}, and must be at least 0", sizes.eps);
  return VitWriter(sizes, request).write();
}

Generators vits() {
  Generators generators;
  const auto add = [&](const std::string& family, int width, int depth, const std::vector<std::pair<int, int>>& forms) {
    for (const auto& [patch, image_size] : forms) {
      const VitSizes sizes{image_size, patch, width, depth, width / 64, 4 * width};
      generators[fmt::format("{}_patch{}_{}", family, patch, image_size)] = [sizes](const Request& request) {
        return make_vit(sizes, request);
      };
    }
  };
  add("vit_tiny", 192, 12, {{16, 224}, {16, 384}});
  add("vit_small", 384, 12, {{8, 224}, {16, 224}, {16, 384}, {32, 224}, {32, 384}});
  add("vit_base", 768, 12, {{8, 224}, {16, 224}, {16, 384}, {32, 224}, {32, 384}});
  add("vit_large", 1024, 24, {{16, 224}, {16, 384}, {32, 224}, {32, 384}});
  add("deit_tiny", 192, 12, {{16, 224}});
  add("deit_small", 384, 12, {{16, 224}});
  add("deit_base", 768, 12, {{16, 224}, {16, 384}});
  return generators;
}

}  // namespace cortado::zoo

#include "formats/prototxt/prototxt.h"

#include <google/protobuf/text_format.h>

#include "base/limits.h"
#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"
#include "support/error_text.h"

namespace cortado {
namespace {

using testing::is_refused;

std::string parsed(const std::string& text) { return to_prototxt(parse_net(text, "net.prototxt")); }

std::string parsed_by_protobuf(const std::string& text) {
  caffe::NetParameter net;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &net));
  return to_prototxt(net);
}

std::string shown(const Location& place) { return fmt::format("{}:{}:{}", place.file, place.line, place.column); }

TEST(Prototxt, AgreesWithProtocolBuffersOnItsGrammar) {
  for (const char* text : {
           "",
           "# only a comment",
           R"(name: 'a' "b" # joined
              force_backward: t, debug_info: 0;)",
           R"(name: "\x41\101\n\\\"\'\u00e9#")",
           "name: 'no\u00A0break, \u2212minus,\ttab, \u200B and it\u2019s' # it's \u201Codd",
           "name: \"curly \u201Cinside\u201D\"",
           "layer: < top: ['a', 'b'] bottom: [] param: [{ lr_mult: .5 }, { lr_mult: 2. }] param {} >",
           "layer{loss_weight:[1,-1.5f,1e-3,2E+2,- 3,inf,-inf,1e-45,3.40282347e+38]phase:1}",
           "layer { input_param { shape { dim: [0, 0x1F, 017, -1, 9223372036854775807] } } }",
           "layer { loss_param { ignore_label: -2147483648 } convolution_param { num_output: 4294967295 } }",
           "layer { blobs { shape { dim: 2 } data: [1, 2] double_data: 0.1 } }",
       }) {
    EXPECT_EQ(parsed(text), parsed_by_protobuf(text)) << text;
  }
}

TEST(Prototxt, ReadsPastedTextAsItWasMeant) {
  const std::string clean = parsed("layer { type: \"ReLU\" loss_weight: -1e-2 }");
  for (const char* text : {
           "layer { type: \u201CReLU\u201D loss_weight: -1e-2 }",
           "layer { type: \u2018ReLU\u2019 loss_weight: \u22121e\u20132 }",
           "layer { type: \x93ReLU\x94\xA0loss_weight: -1e-2 }",
           "\uFEFFlayer\u00A0{\r\u3000type: \u200B\"ReLU\" # note\rloss_weight: -1e-2 }",
       }) {
    EXPECT_EQ(parsed(text), clean) << text;
  }
}

TEST(Prototxt, SaysWhereAndWhatIsWrong) {
  const struct {
    const char* text;
    std::vector<std::string> words;
  } cases[] = {
      {"layer {\n convolution_param { kernal_size: 3 } name: 'c1' }",
       {"net.prototxt:2:22", "layer 'c1'", "kernal_size", "did you mean 'kernel_size'"}},
      {"layer { name: 'a'\nlayer { name: 'b' }", {":2:1", "layer 'a'", "'}' missing", "line 1"}},
      {"\nlayer { name: 'a'\n", {":2:", "never closed"}},
      {"layer { } }", {":1:11", "too many"}},
      {"layer { dropout_ratio: 0.5 }", {"inside dropout_param"}},
      {"layer { blobs_lr: 1 }", {"lr_mult"}},
      {"layer { type: RELU }", {"string in quotes", "'layers'"}},
      {"layers { type: 'ReLU' }", {"goes with 'layer'"}},
      {"layer { include { phase: train } }", {"did you mean 'TRAIN'"}},
      {"layer { include { phase: 'TRAIN' } }", {"without quotes"}},
      {"layer { pooling_param { pool: 7 } }", {"MAX, AVE, STOCHASTIC"}},
      {"layer { pooling_param { pad: -1 } }", {":1:30", "'pad'", "'-1'"}},
      {"layer { pooling_param { pad: 1.5 } }", {"whole number"}},
      {"layer { pooling_param { pad: 4294967296 } }", {"4294967295"}},
      {"layer { pooling_param { pad: ${PAD} } }", {"template"}},
      {"layer { loss_weight: 1e39 }", {"range of a float"}},
      {"layer { loss_weight: 0,5 }", {"decimal point"}},
      {"layer { clip_param { min: 0 } }", {"needs the field 'max'"}},
      {"name: 'a'\nname: 'b'", {":2:1", "twice", "line 1"}},
      {"layer { pooling_param { pad: 3x } }", {":1:30", "'3x'"}},
      {"layer { pooling_param { pad: 09 } }", {"octal"}},
      {"layer { top: ['a' 'b' 3] }", {"',' or ']'"}},
      {"layer { pooling_param 3 }", {"a block in { }"}},
      {"layer { pooling_param { pool: BIG\n\n} }", {":1:31", "'BIG'"}},
      {"force_backward: TRUE", {"lower case"}},
      {"name { }", {"':' after 'name'"}},
      {"name: 'a", {":1:7", "no closing quote"}},
      {"name:", {"the end of the file"}},
      {"name = 'a'", {"colon"}},
      {"// note", {"starts with #"}},
      {"```\nname: 'a'\n```", {"pasted"}},
      {"name: &quot;a&quot;", {"HTML"}},
      {"name\uFF1A'a'", {"ASCII"}},
      {"name: \"a\u201D\n", {":1:7", "curly"}},
      {R"(name: "C:\data")", {":1:10", "backslash"}},
      {"base_lr: 0.1", {"looks like a solver"}},
      {"source_map { }", {"unknown field"}},
      {"layer { source_map { } }", {"unknown field"}},
      {"layer { type: 'Yolov3' yolov3_param { } }", {"Yolov3", "yolov3_param", "YOLO"}},
      {"layers { name: 'c' type: CONVOLUTION3D }", {"layer 'c'", "CONVOLUTION3D", "C3D"}},
      {"\n\x04tiny\xA2\x06\x03\x0A\x01x", {"net.prototxt", "binary", "--weights"}},
      {"\n<!DOCTYPE html>", {"web page"}},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused([&] { parsed(c.text); }, c.words)) << c.text;
  EXPECT_TRUE(is_refused([] { parse_solver("layer { }", "s"); }, {"looks like a net"}));
}

TEST(Prototxt, RefusesInputPastItsLimits) {
  const auto repeated = [](const char* piece, int count) {
    std::string text;
    for (int i = 0; i < count; ++i) text += piece;
    return text;
  };
  EXPECT_TRUE(is_refused([&] { parsed(repeated("layer {\n", 200'000)); }, {"net.prototxt:2"}));
  EXPECT_TRUE(is_refused([&] { parsed(repeated("layer {}", limits::kMaxLayers + 1)); }, {"limit of 100000 layers"}));
}

TEST(SourceMap, FindsAFieldOrTheBlockAroundIt) {
  const caffe::SolverParameter solver = parse_solver(
      "test_iter: [1, 2]\n"
      "net_param { layer {\n"
      "  bottom: 'a' bottom: 'b'\n"
      "  param { } param { lr_mult: 2 }\n"
      "  convolution_param { stride: 1 } } }",
      "s");
  const caffe::LayerParameter& layer = solver.net_param().layer(0);
  EXPECT_EQ(shown(where(solver, "test_iter", 1)), "s:1:12");
  EXPECT_EQ(shown(where(solver, "base_lr")), "s:0:0");
  EXPECT_EQ(shown(where(solver.net_param(), "state")), "s:2:1");
  EXPECT_EQ(shown(where(layer)), "s:2:13");
  EXPECT_EQ(shown(where(layer, "bottom", 1)), "s:3:23");
  EXPECT_EQ(shown(where(layer, "bottom", 2)), "s:2:13");
  EXPECT_EQ(shown(where(layer, "param.lr_mult", 1)), "s:4:30");
  EXPECT_EQ(shown(where(layer, "param[1].lr_mult")), "s:4:30");
  EXPECT_EQ(shown(where(layer, "convolution_param.stride")), "s:5:31");
  EXPECT_EQ(shown(where(layer, "convolution_param.weight_filler.type")), "s:5:3");
  EXPECT_EQ(shown(where(caffe::LayerParameter(), "bottom")), ":0:0");
  EXPECT_EQ(to_prototxt(solver).find("source_map"), std::string::npos);
}

TEST(Upgrade, GivesTheModernForm) {
  const struct {
    const char *why, *old, *modern;
  } cases[] = {
      {"V1 multipliers and sharing",
       "layers { type: INNER_PRODUCT param: 'w' blob_share_mode: PERMISSIVE blobs_lr: [1, 2] weight_decay: 0"
       "         inner_product_param { num_output: 3 } include { phase: TEST } loss_weight: 2 }",
       "layer { type: 'InnerProduct' param { name: 'w' share_mode: PERMISSIVE lr_mult: 1 decay_mult: 0 }"
       "        param { lr_mult: 2 } inner_product_param { num_output: 3 } include { phase: TEST } loss_weight: 2 }"},
      {"V1 transforms", "layers { type: DATA data_param { source: 'db' scale: 2 mirror: true } }",
       "layer { type: 'Data' data_param { source: 'db' } transform_param { scale: 2 mirror: true } }"},
      {"V1 names", "layers { type: SOFTMAX_LOSS } layers { type: HDF5_DATA } layers { type: IM2COL }",
       "layer { type: 'SoftmaxWithLoss' } layer { type: 'HDF5Data' } layer { type: 'Im2col' }"},
      {"V0 padding",
       "layers { layer { type: 'padding' pad: 2 } bottom: 'x' top: 'p' }"
       "layers { layer { name: 'c' type: 'conv' kernelsize: 3 biasterm: false blobs_lr: 2 } bottom: 'p' top: 'y' }",
       "layer { name: 'c' type: 'Convolution' bottom: 'x' top: 'y' param { lr_mult: 2 }"
       "        convolution_param { pad: 2 kernel_size: 3 bias_term: false } }"},
      {"V0 data", "layers { layer { type: 'images' batchsize: 4 cropsize: 5 shuffle_images: true new_height: 6 } }",
       "layer { type: 'ImageData' transform_param { crop_size: 5 }"
       "        image_data_param { batch_size: 4 shuffle: true new_height: 6 } }"},
      {"input_dim", "input: 'a' input: 'b' input_dim: [1, 2, 3, 4, 5, 6, 7, 8] layer { name: 'next' }",
       "layer { name: 'input' type: 'Input' top: ['a', 'b']"
       "        input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } } layer { name: 'next' }"},
      {"input_shape", "input: 'a' input_shape { dim: 7 }",
       "layer { name: 'input' type: 'Input' top: 'a' input_param { shape { dim: 7 } } }"},
      {"an input with no shape", "input: 'a'", ""},
      {"BatchNorm", "layer { type: 'BatchNorm' param { name: 'm' } param { lr_mult: 1 } param { } }",
       "layer { type: 'BatchNorm' param { name: 'm' lr_mult: 0 decay_mult: 0 } param { lr_mult: 0 decay_mult: 0 }"
       "        param { lr_mult: 0 decay_mult: 0 } }"},
  };
  for (const auto& c : cases) EXPECT_EQ(parsed(c.old), parsed_by_protobuf(c.modern)) << c.why;

  const auto solver = parse_solver("solver_type: ADADELTA net_param { layers { type: RELU } }", "s");
  EXPECT_EQ(solver.type(), "AdaDelta");
  EXPECT_EQ(solver.net_param().layer(0).type(), "ReLU");
}

TEST(Upgrade, KeepsPlaces) {
  const caffe::NetParameter net = parse_net(
      "input: 'x'\n"
      "input_dim: [1, 1, 1, 1]\n"
      "layers { layer { type: 'conv'\n"
      "  kernelsize: 3 blobs_lr: 1 blobs_lr: 2 } }",
      "n");
  EXPECT_EQ(where(net.layer(0), "input_param.shape").line, 2);
  EXPECT_EQ(shown(where(net.layer(1), "convolution_param.kernel_size")), "n:4:15");
  EXPECT_EQ(shown(where(net.layer(1), "param.lr_mult", 1)), "n:4:39");
}

TEST(Upgrade, RefusesWhatHasNoModernForm) {
  const std::pair<const char*, const char*> cases[] = {
      {"layer { } layers { }", "both 'layer' and"},
      {"input: 'a' input_dim: [1, 2, 3]", "need 4 input_dim"},
      {"layers { layer { type: 'convv' } }", "did you mean 'conv'"},
      {"layers { layer { type: 'padding' } }", "one bottom"},
      {"layers { layer { type: 'padding' } bottom: 'x' top: 'p' } layers { layer { type: 'relu' } bottom: 'p' }",
       "reads a padding layer"},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused([&] { parsed(c.first); }, {"net.prototxt:1", c.second}));
  EXPECT_TRUE(is_refused([] { parse_solver("type: 'SGD' solver_type: SGD", "s"); }, {"s:1:26", "both"}));
}

}  // namespace
}  // namespace cortado

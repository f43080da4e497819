#include <cmath>

#include "base/input_file.h"
#include "formats/hdf5.h"
#include "formats/prototxt/parser.h"
#include "formats/prototxt/prototxt.h"
#include "formats/weights/model_file.h"
#include "formats/weights/solver_state.h"
#include "formats/wire.h"
#include "support/error_text.h"
#include "support/scratch_folder.h"

namespace cortado {
namespace {

using namespace std::string_literals;
using testing::is_refused;
using testing::ScratchFolder;
using Floats = std::vector<float>;

constexpr FileFormat kFormats[] = {FileFormat::kBinaryProto, FileFormat::kHdf5};

// Through the Protocol Buffers library, as Caffe would write it.
std::string binary_net(const char* text) {
  caffe::NetParameter net;
  parse_prototxt(text, "test", net);
  return net.SerializeAsString();
}

std::string net_with_blob(const std::string& blob) {
  return wire::bytes_field(100, wire::bytes_field(1, "fc") + wire::bytes_field(7, blob));
}

Weights sample_weights(FileFormat format) {
  return {"tiny",
          {{"a/1x1", "Convolution", {{{2, 1}, {1, 2}, {3, 4}}, {{}, {5}}}},
           {"b", "ReLU"},
           {"c", "Scale", {{.shape = {1}, .data = {6}, .shared = true}, {{1}, {7}}}}},
          format};
}

StoredSolverState sample_state(FileFormat format) {
  StoredSolverState state{12, 3, "snaps/tiny.caffemodel", {}, caffe::RunState(), format};
  for (int i = 0; i < 11; ++i) state.history.push_back({{1}, {static_cast<float>(i)}});
  state.run->set_seed(77);
  return state;
}

TEST(ModelFile, ReadsEveryAgeOfTheSchema) {
  for (const char* text : {
           "layer { name: 'fc' type: 'InnerProduct' blobs { shape { dim: 2 } data: [1, 2] } }",
           "layer { name: 'fc' type: 'InnerProduct' blobs { shape { dim: 2 } double_data: [1, 2] } }",
           "layers { name: 'fc' type: INNER_PRODUCT blobs { num: 1 channels: 1 height: 1 width: 2 data: [1, 2] } }",
           "layers { layer { name: 'fc' type: 'innerproduct' blobs { num: 1 channels: 1 height: 1 width: 2 data: [1, "
           "2] } } }",
       }) {
    SCOPED_TRACE(text);
    const StoredLayer layer = parse_weights(binary_net(text), "m").layers.at(0);
    EXPECT_EQ(layer.name, "fc");
    EXPECT_EQ(layer.type, "InnerProduct");
    EXPECT_TRUE(layer.blobs.at(0).fits({2}));
    EXPECT_EQ(layer.blobs.at(0).data, (Floats{1, 2}));
  }
}

TEST(ModelFile, ReadsNvCaffesRawValues) {
  const struct {
    int type;
    std::string bytes;
    Floats values;
  } cases[] = {
      {0, "\0\0\0\0\0\0\xF8\x3F"s, {1.5}},
      {1, "\0\0\xC0\x3F"s, {1.5}},
      {2, "\0\x3E\0\xC0\x01\0\xFF\x7B\0\x7C"s, {1.5, -2, 0x1p-24, 65504, INFINITY}},
  };
  for (const auto& c : cases) {
    const std::string blob = wire::bytes_field(7, wire::integer_field(1, c.values.size())) +
                             wire::integer_field(10, c.type) + wire::bytes_field(12, c.bytes);
    EXPECT_EQ(parse_weights(net_with_blob(blob), "m").layers.at(0).blobs.at(0).data, c.values);
  }
}

TEST(ModelFile, SkipsFieldsThatAForkUsesForSomethingElse) {
  const std::string layer = wire::bytes_field(1, "up") + wire::bytes_field(137, "\xFF\xFF\xFF");
  EXPECT_EQ(parse_weights(wire::bytes_field(100, layer), "m").layers.at(0).name, "up");
}

TEST(StoredBlob, PadsOnlyLegacyShapes) {
  const StoredBlob legacy{.shape = {1, 1, 3, 2}, .legacy_shape = true}, modern{.shape = {1, 1, 3, 2}};
  EXPECT_TRUE(legacy.fits({3, 2}));
  EXPECT_FALSE(legacy.fits({3, 2, 1, 1}));
  EXPECT_FALSE(legacy.fits({1, 1, 1, 3, 2}));
  EXPECT_FALSE(modern.fits({3, 2}));
}

TEST(StoredBlob, SurvivesAFileAndAMessage) {
  const ScratchFolder folder;
  for (const StoredBlob& blob : {StoredBlob{{1, 2, 1, 1}, {1, 2}, {}, true}, StoredBlob{{}, {3}}, StoredBlob{{0, 2}}}) {
    write_blob_file(folder.path("mean"), blob);
    caffe::BlobProto proto;
    to_proto(read_blob_file(folder.path("mean")), proto);
    const StoredBlob back = from_proto(proto);
    EXPECT_EQ(back.shape, blob.shape);
    EXPECT_EQ(back.data, blob.data);
    EXPECT_EQ(back.legacy_shape, blob.legacy_shape);
  }
}

TEST(ModelFile, ReadsBackWhatItWrote) {
  const ScratchFolder folder;
  for (const FileFormat format : kFormats) {
    write_weights(folder.path("m"), sample_weights(format));
    const Weights back = read_weights(folder.path("m"));
    EXPECT_EQ(back.format, format);
    ASSERT_EQ(back.layers.size(), 3);
    EXPECT_EQ(back.layers[0].name, "a/1x1");
    EXPECT_EQ(back.layers[0].blobs.at(0).shape, (Shape{2, 1}));
    EXPECT_EQ(back.layers[0].blobs.at(0).diff, (Floats{3, 4}));
    EXPECT_EQ(back.layers[0].blobs.at(1).shape, Shape());
    EXPECT_EQ(back.layers[2].blobs.at(0).shared, format == FileFormat::kHdf5);
    EXPECT_EQ(back.layers[2].blobs.at(1).data, Floats{7});
  }
}

TEST(ModelFile, WritesANetParameterThatScriptsMayEdit) {
  const ScratchFolder folder;
  const caffe::NetParameter definition = parse_net("layer { top: 'y' convolution_param { num_output: 2 } }", "n");
  Weights weights = sample_weights(FileFormat::kBinaryProto);
  weights.layers[0].definition = &definition.layer(0);
  write_weights(folder.path("m"), weights);
  caffe::NetParameter net;
  ASSERT_TRUE(net.ParseFromString(read_file(folder.path("m"))));
  EXPECT_EQ(net.name(), "tiny");
  EXPECT_EQ(net.layer(0).convolution_param().num_output(), 2);
  EXPECT_EQ(net.layer(0).blobs(0).data(1), 2);
  EXPECT_FALSE(net.layer(0).has_source_map());
  net.mutable_layer(0)->mutable_blobs(0)->set_data(1, 9);
  EXPECT_EQ(parse_weights(net.SerializeAsString(), "m").layers[0].blobs[0].data, (Floats{1, 9}));
  net.mutable_layer()->RemoveLast();
  EXPECT_EQ(parse_weights(net.SerializeAsString(), "m").layers.size(), 2);
  net.clear_model_header();
  EXPECT_EQ(parse_weights(net.SerializeAsString(), "m").layers.size(), 2);
}

TEST(ModelFile, NoticesEveryFlippedBit) {
  const ScratchFolder folder;
  write_weights(folder.path("m"), sample_weights(FileFormat::kBinaryProto));
  const std::string whole = read_file(folder.path("m"));
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string bytes = whole;
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << bit % 8));
    EXPECT_TRUE(is_refused([&] { parse_weights(bytes, "m"); }, {"m: "}))
        << "byte " << bit / 8 << " of " << whole.size();
  }
}

TEST(ModelFile, NeverReadsOtherNumbersFromADamagedHdf5File) {
  const ScratchFolder folder;
  const Floats values = {1.25, 2.5, 3.75};
  write_weights(folder.path("m"), {"", {{"fc", "", {{{3}, values}, {{}, {5}}}}}, FileFormat::kHdf5});
  const std::string whole = read_file(folder.path("m"));
  ASSERT_EQ(read_weights(folder.path("m")).layers.at(0).blobs.at(0).data, values);
  const size_t first_value = whole.find(reinterpret_cast<const char*>(values.data()), 0, sizeof(float));
  ASSERT_NE(first_value, std::string::npos);
  for (size_t at = first_value % 3; at < whole.size(); at += 3) {
    std::string bytes = whole;
    bytes[at] ^= 4;
    try {
      const Weights weights = read_weights(folder.write("flipped", bytes));
      EXPECT_NE(at, first_value);
      ASSERT_EQ(weights.layers.size(), 1) << at;
      const StoredLayer& layer = weights.layers[0];
      ASSERT_EQ(layer.blobs.size(), 2) << at;
      EXPECT_EQ(layer.name, "fc");
      EXPECT_TRUE(layer.blobs[0].data == values || std::isnan(layer.blobs[0].data[0])) << at;
      EXPECT_EQ(layer.blobs[1].data, Floats{5}) << at;
    } catch (const UserError& error) {
      EXPECT_EQ(error.where().file, folder.path("flipped"));
    }
  }
}

TEST(ModelFile, NamesTheModelsOfOtherFrameworks) {
  const std::string onnx_start =
      wire::integer_field(1, 8) + wire::bytes_field(2, "pytorch") + wire::bytes_field(3, "2");
  const std::pair<std::string, const char*> cases[] = {
      {"\x38\0\0\0\0\0\0\0"s + R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}  abcd)", "safetensors"},
      {onnx_start + wire::bytes_field(7, std::string(9000, '\1')), "ONNX"},
      {"PK\3\4\0\0\0\0archive/data.pkl"s, "PyTorch"},
      {"PK\3\4\0\0\0\0conv1.npy"s, "NumPy"},
      {"\x80\x02\x8A\x0A\x6C\xFC"s, "PyTorch"},
      {"GGUF\3\0\0\0"s, "GGUF"},
      {"\x1C\0\0\0TFL3\0\0"s, "TensorFlow Lite"},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused([&] { parse_weights(c.first, "m"); }, {"m: ", c.second}));

  const ScratchFolder folder;
  Hdf5Writer keras(folder.path("k.h5"));
  keras.add_group("model_weights");
  keras.commit();
  EXPECT_TRUE(is_refused([&] { read_weights(folder.path("k.h5")); }, {"Keras"}));
}

TEST(SolverState, ReadsBackWhatItWrote) {
  const ScratchFolder folder;
  for (const FileFormat format : kFormats) {
    write_solver_state(folder.path("s"), sample_state(format));
    const StoredSolverState back = read_solver_state(folder.path("s"));
    EXPECT_EQ(back.format, format);
    EXPECT_EQ(back.iter, 12);
    EXPECT_EQ(back.current_step, 3);
    EXPECT_EQ(back.learned_net, "snaps/tiny.caffemodel");
    EXPECT_EQ(back.history.at(10).data, Floats{10});
    EXPECT_EQ(back.run.value().seed(), 77);
  }
}

TEST(SolverState, ReadsCaffesOwn) {
  caffe::SolverState state;
  parse_prototxt("iter: 5 learned_net: 'm' history { shape { dim: 1 } data: 2 }", "test", state);
  const StoredSolverState read = parse_solver_state(state.SerializeAsString(), "s");
  EXPECT_EQ(read.iter, 5);
  EXPECT_EQ(read.history.at(0).data, Floats{2});
  EXPECT_FALSE(read.run.has_value());
}

TEST(SolverState, NoticesAChangedValueUnlessAScriptSavedIt) {
  const ScratchFolder folder;
  for (const FileFormat format : kFormats) {
    StoredSolverState state = sample_state(format);
    const float marked = state.history[3].data[0] = 1.2345F;
    write_solver_state(folder.path("s"), state);
    std::string bytes = read_file(folder.path("s"));
    bytes.at(bytes.find(reinterpret_cast<const char*>(&marked), 0, sizeof marked)) ^= 1;
    EXPECT_TRUE(is_refused([&] { read_solver_state(folder.write("s", bytes)); }, {"s: ", "checksum"}));

    if (format == FileFormat::kHdf5) continue;
    caffe::SolverState edited;
    ASSERT_TRUE(edited.ParseFromString(bytes));
    EXPECT_NE(parse_solver_state(edited.SerializeAsString(), "s").history[3].data[0], marked);
  }
}

TEST(StoredFiles, AreRefusedWhereverTheyAreCut) {
  const ScratchFolder folder;
  for (const FileFormat format : kFormats) {
    write_weights(folder.path("m"), sample_weights(format));
    write_solver_state(folder.path("s"), sample_state(format));
    const std::string model = read_file(folder.path("m")), state = read_file(folder.path("s"));
    const size_t step = format == FileFormat::kHdf5 ? 509 : 1;
    for (size_t size = 0; size < model.size(); size += step) {
      EXPECT_TRUE(is_refused([&] { read_weights(folder.write("cut", model.substr(0, size))); }, {"cut: "})) << size;
    }
    for (size_t size = 0; size < state.size(); size += step) {
      EXPECT_TRUE(is_refused([&] { read_solver_state(folder.write("cut", state.substr(0, size))); }, {"cut: "}))
          << size;
    }
  }
}

TEST(StoredFiles, SayWhatElseAFileIs) {
  const ScratchFolder folder;
  const std::string model = folder.path("m"), state = folder.path("s"), mean = folder.path("b");
  for (const FileFormat format : kFormats) {
    write_weights(model, sample_weights(format));
    write_solver_state(state, sample_state(format));
    EXPECT_TRUE(is_refused([&] { read_weights(state); }, {state, "a solver state"}));
    EXPECT_TRUE(is_refused([&] { read_solver_state(model); }, {model, "holds weights"}));
    EXPECT_TRUE(is_refused([&] { read_net(model); }, {model, "binary"}));
  }
  write_blob_file(mean, {{1, 1, 1, 1}, {1}, {}, true});
  EXPECT_TRUE(is_refused([&] { read_weights(mean); }, {"one blob"}));
  EXPECT_TRUE(is_refused([] { parse_weights("name: 'net'\n", "m"); }, {"is text", "swapped"}));
  EXPECT_TRUE(is_refused([] { parse_weights("version https://git-lfs.github.com/spec/v1\n", "m"); }, {"Git LFS"}));
}

TEST(StoredFiles, RefuseImpossibleContent) {
  const std::pair<std::string, const char*> cases[] = {
      {binary_net("layer { name: 'fc' blobs { shape { dim: 3 } data: 1 } }"), "layer 'fc': a blob of shape 3 holds 1"},
      {binary_net("layer { blobs { shape { dim: [-1, -1] } data: 1 } }"), "impossible shape"},
      {binary_net("layer { blobs { shape { dim: [65536, 65536, 65536, 65536] } } }"), "holds 0 values"},
      {net_with_blob(wire::bytes_field(7, wire::bytes_field(1, std::string(33, '\1')))), "32 axes"},
      {wire::bytes_field(1998, wire::integer_field(1, 2)), "format version 2"},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused([&] { parse_weights(c.first, "m"); }, {"m: ", c.second}));
}

TEST(Hdf5, ReadsRowsAndNamesWhatIsMissing) {
  const ScratchFolder folder;
  Hdf5Writer writer(folder.path("d.h5"));
  writer.write("data", {3, 2}, Floats{0, 1, 2, 3, 4, 5});
  writer.write_integer("label", 9);
  writer.write_string("note", "text");
  writer.commit();

  const Hdf5Reader reader(folder.path("d.h5"));
  Floats rows(4);
  reader.read_rows("data", 1, 2, rows);
  EXPECT_EQ(rows, (Floats{2, 3, 4, 5}));
  EXPECT_EQ(reader.read("label"), Floats{9});
  EXPECT_TRUE(is_refused([&] { reader.read_rows("data", 2, 2, rows); }, {"d.h5", "rows 2 to 3"}));
  EXPECT_TRUE(is_refused([&] { reader.read("labels"); }, {"d.h5", "did you mean 'label'"}));
  EXPECT_TRUE(is_refused([&] { reader.read("note"); }, {"does not hold numbers"}));
  EXPECT_TRUE(is_refused([&] { Hdf5Reader(folder.write("list.txt", "d.h5\n")); }, {"list.txt", "is text"}));
}

}  // namespace
}  // namespace cortado

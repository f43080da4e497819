// Loads plug-ins, and registers their layers.

#include "layers/plugins.h"

#include <dlfcn.h>
#include <elf.h>

#include <cstring>
#include <filesystem>
#include <mutex>
#include <set>
#include <utility>

#include "base/input_file.h"
#include "layers/builtin.h"
#include "layers/plugin_options.h"

namespace cortado {
namespace {

constexpr std::string_view kStamp = CORTADO_DETAIL_STAMP(CORTADO_VERSION_MAJOR, CORTADO_VERSION_MINOR);
constexpr std::string_view kStampPrefix = kStamp.substr(0, kStamp.rfind(' ') + 1);

// An exception cannot leave a static initialiser, so a type is only noted there, and checked later.
struct Offer {
  std::string stamp, type;
  detail::PluginFactory factory;
};

struct Plugins {
  std::recursive_mutex mutex;
  std::vector<Offer> waiting;
  // By dlopen's handle. A library's initialisers run once, so the offers of a refused one stay here.
  std::map<void*, std::vector<Offer>> refused;
  std::set<void*> loaded;
  std::set<std::string> types;
};

Plugins& plugins() {
  static Plugins all;
  return all;
}

// A plug-in's exception is no bug in Cortado, and as a UserError it gets the layer's name and place.
template <typename Action>
auto in_plugin(const Action& action) {
  try {
    return action();
  } catch (const UserError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw UserError("its plug-in failed: {}", error.what());
  }
}

class PluginLayer final : public Layer {
 public:
  explicit PluginLayer(std::unique_ptr<Layer> layer) : layer_(std::move(layer)) {}

  void infer(Shapes& s) const override {
    in_plugin([&] { layer_->infer(s); });
  }
  void forward(Forward& f) const override {
    in_plugin([&] { layer_->forward(f); });
  }
  void backward(Backward& b) const override {
    in_plugin([&] { layer_->backward(b); });
  }
  LayerTraits traits() const override {
    LayerTraits traits = in_plugin([&] { return layer_->traits(); });
    if (layer_->is_loss()) traits.role = LayerTraits::Role::kLoss;
    return traits;
  }
  bool is_loss() const override { return traits().role == LayerTraits::Role::kLoss; }

 private:
  std::unique_ptr<Layer> layer_;
};

std::unique_ptr<Layer> make_plugin_layer(detail::PluginFactory factory, const LayerParameter& definition) {
  const PluginOptions options(definition);
  std::unique_ptr<Layer> layer = in_plugin([&] { return factory(options); });
  options.refuse_unread();
  // The Net knows a host layer by its class, and guards the calls to it.
  if (dynamic_cast<HostLayer*>(layer.get()) != nullptr) return layer;
  return std::make_unique<PluginLayer>(std::move(layer));
}

void check_stamp(std::string_view stamp, const std::string& file) {
  if (stamp == kStamp) return;
  throw UserError(Location{file}, "this plug-in was built for Cortado {}, but this is Cortado {}",
                  stamp.substr(kStampPrefix.size()), kStamp.substr(kStampPrefix.size()))
      .hint("build it again, against this installation");
}

// Reads the file as data: loading one of another version would fail obscurely, or run code that does not fit.
void check_library(const std::string& path) {
  const char* advice = "--plugin takes a shared library whose source has a CORTADO_PLUGIN_LAYER";
  Elf64_Ehdr header{};
  const std::string start = read_file_start(path, sizeof header);
  if (start.size() < sizeof header || !start.starts_with(ELFMAG)) {
    throw UserError(Location{path}, "this is not a shared library").hint(advice);
  }
  std::memcpy(&header, start.data(), sizeof header);
  const std::string content = read_file(path);
  // The loader maps a file that is cut short, and the process dies when it touches what is missing.
  if (header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize > content.size()) {
    throw UserError(Location{path}, "this library is cut short").hint("build or copy it again");
  }
  const size_t found = content.find(kStampPrefix);
  if (found == std::string::npos) throw UserError(Location{path}, "this library is not a plug-in").hint(advice);
  const size_t end = content.find_first_not_of("0123456789.", found + kStampPrefix.size());
  check_stamp(std::string_view(content).substr(found, end - found), path);
}

// Any other built-in type gives way to a plug-in's of the same name, so that no new one breaks a plug-in.
bool is_reserved(const std::string& type) {
  constexpr std::string_view kReserved =
      " AbsVal Accuracy ArgMax Axpy BN BNLL BatchNorm BatchReindex Bias Clip Concat ContrastiveLoss Convolution "
      "ConvolutionDepthwise Crop Data Deconvolution DenseImageData DepthwiseConvolution Dropout DummyData ELU Eltwise "
      "Embed EuclideanLoss Exp Filter Flatten GraphData GraphPooling HDF5Data HDF5Output HingeLoss Im2col ImageData "
      "InfogainLoss InnerProduct Input Interp LRN LSTM LSTMUnit Log MVN MemoryData MultinomialLogisticLoss PReLU "
      "Parameter Permute Pooling Power Python RNN ReLU ReLU6 Reduction RelGraphConv Reshape SPP Scale ShuffleChannel "
      "Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax SoftmaxWithLoss Split Swish TanH Threshold Tile Upsample "
      "WindowData ";
  return kReserved.find(" " + type + " ") != std::string_view::npos;
}

// Registers all of a plug-in's layer types, or none if one is refused.
void register_offers(const std::vector<Offer>& offers, const std::string& file) {
  std::set<std::string> taken = plugins().types;
  for (const Offer& offer : offers) {
    check_stamp(offer.stamp, file);
    if (!is_reserved(offer.type) && taken.insert(offer.type).second) continue;
    throw UserError(Location{file}, "there is a layer type '{}' already", offer.type)
        .hint("give the new one another name, with CORTADO_PLUGIN_LAYER_AS");
  }
  plugins().types = std::move(taken);
  for (const Offer& offer : offers) {
    replace_layer(offer.type, [factory = offer.factory](const LayerParameter& definition) {
      return make_plugin_layer(factory, definition);
    });
  }
}

}  // namespace

bool detail::offer_layer(const char* stamp, const char* type, PluginFactory factory) {
  const std::lock_guard lock(plugins().mutex);
  plugins().waiting.push_back({stamp, type, factory});
  return true;
}

void register_linked_layers() {
  const std::lock_guard lock(plugins().mutex);
  register_offers(plugins().waiting, "");
  plugins().waiting.clear();
}

bool is_plugin_type(const std::string& type) {
  const std::lock_guard lock(plugins().mutex);
  return plugins().types.contains(type);
}

void load_plugin(const std::string& path) {
  Plugins& all = plugins();
  const std::lock_guard lock(all.mutex);
  register_linked_layers();
  check_library(path);
  // Given a bare name, dlopen would search the system's folders. It is never closed: layers and kernels point into it.
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw UserError(Location{path}, "this plug-in cannot be loaded: {}", dlerror());
  if (all.loaded.contains(library)) return;

  const auto& offers = all.refused.try_emplace(library, std::exchange(all.waiting, {})).first->second;
  if (offers.empty()) throw UserError(Location{path}, "this library adds no layer type");
  register_offers(offers, path);
  all.refused.erase(library);
  all.loaded.insert(library);
}

}  // namespace cortado

#include "zoo/zoo.h"

#include "base/suggest.h"
#include "cortado/error.h"
#include "zoo/families.h"

namespace cortado::zoo {
namespace {

Generators all_families() {
  Generators all;
  for (const auto family : {resnets, convnexts, vits}) all.merge(family());
  return all;
}

}  // namespace

std::vector<std::string> architectures() {
  std::vector<std::string> names;
  for (const auto& entry : all_families()) names.push_back(entry.first);
  return names;
}

caffe::NetParameter make_net(const Request& request) {
  const Generators all = all_families();
  const auto found = all.find(request.architecture);
  if (found == all.end()) {
    const std::string spelling = did_you_mean(request.architecture, architectures());
    throw UserError("Cortado cannot generate the architecture '{}'", request.architecture)
        .hint(fmt::format("{}{}'cortado zoo' lists those that it can; export any other to ONNX, and import that",
                          spelling, spelling.empty() ? "" : " "));
  }
  if (request.naming == Naming::kTransformers && !vits().contains(request.architecture)) {
    throw UserError("the names of transformers are known only for ViT, and not for '{}'", request.architecture);
  }
  return found->second(request);
}

}  // namespace cortado::zoo

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cortado/api.h"
#include "layers/sources.h"
#include "net/net.h"

namespace cortado {

// Refuses a tensor whose values do not fill its shape. `what` names it in the message.
void check_tensor(const api::Tensor& tensor, const std::string& what);

// What an embedding program has given to a net's Input and MemoryData layers.
class HostInputs {
 public:
  explicit HostInputs(const Net& net);

  const std::vector<std::string>& names() const { return names_; }
  bool has(const std::string& name) const { return inputs_.contains(name); }
  // `pass` is the number of the net's next forward pass.
  void set(const std::string& name, api::Tensor tensor, int64_t pass);
  Batch batch(int feeder, int64_t pass) const;

 private:
  struct Input {
    int feeder = 0;
    Shape declared;
    api::Tensor tensor;  // without values until it is set
  };

  const NetLayer& layer_of(int feeder) const { return net_.layers()[net_.feeders()[feeder].layer]; }
  bool holds_records(int feeder) const { return source_kind_of_type(layer_of(feeder).type) == SourceKind::kMemory; }

  const Net& net_;
  std::vector<std::string> names_;
  std::map<std::string, Input> inputs_;
  // By feeder, the pass that takes the first record. It is 0 for the first data, so that a resumed run goes on where
  // it was.
  std::vector<int64_t> first_pass_;
};

}  // namespace cortado

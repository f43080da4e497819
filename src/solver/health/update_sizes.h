#pragma once

#include <optional>
#include <string>
#include <vector>

namespace cortado {

class Engine;
class Net;

// How far one layer's weights have moved, as a multiple of their size before.
struct Movement {
  std::string layer;
  double share = 0;
};

// Measures updates on a sample: the first weights of a few layers that are spread over the net.
class UpdateSizes {
 public:
  struct Spread {
    Movement median, largest;
  };

  // Both outlive this.
  UpdateSizes(const Net& net, Engine& engine);

  void begin();
  // Since begin(). Nothing if no weights learn, or all were zero.
  std::optional<Spread> end() const;

 private:
  const Net& net_;
  Engine& engine_;
  std::vector<int> params_;
  std::vector<std::vector<float>> before_;
};

}  // namespace cortado

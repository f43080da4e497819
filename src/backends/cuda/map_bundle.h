#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/cuda/map.h"

namespace cortado::cuda {

// Small Maps that follow each other and share no memory, as one launch. Each keeps its own code and its own blocks.
class MapBundle {
 public:
  // All of two or more Maps, by their first op. It takes their entries out of `maps`, which is by op too.
  static std::map<size_t, MapBundle> take_from(std::map<size_t, GeneratedMap>& maps, const BoundPlan& bound);

  size_t size() const { return members_.size(); }
  const std::string& text() const { return text_; }
  Launch prepare(Device& device) &&;

 private:
  struct Member {
    const MapOp* op;
    GeneratedMap map;
    int kind = 0;
  };
  explicit MapBundle(std::vector<Member> members);

  std::vector<Member> members_;
  std::string text_;
};

}  // namespace cortado::cuda

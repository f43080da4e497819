#pragma once

#include <cstdint>
#include <string>

#include "data/converters.h"

namespace cortado {

enum class AnnotationFormat : uint8_t { kXml, kJson, kText };

struct AnnotatedSetOptions {
  ImageSetOptions images;
  bool is_for_detection = false;  // if not, the list is one of "IMAGE LABEL"
  AnnotationFormat format = AnnotationFormat::kXml;
  std::string label_map;
  bool check_label = false;
  // The shorter side grows to the first, unless the longer would then pass the second. Each is 0 if it does not apply.
  int min_side = 0, max_side = 0;
};

// Makes a database of AnnotatedDatums. Annotations that are odd, but that the SSD fork takes, draw a warning.
void convert_annoset(const AnnotatedSetOptions& options, const Progress& progress);

}  // namespace cortado

#include "formats/databases/annotated_datum.h"

#include <cmath>
#include <map>

#include "cortado/error.h"
#include "formats/wire.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using Stored = caffe::AnnotatedDatum;

[[noreturn]] void refuse() {
  throw UserError("it is damaged, or is not an AnnotatedDatum")
      .hint("convert_annoset makes databases for AnnotatedData; those of convert_imageset are for Data");
}

wire::Field take_field(std::string_view& rest) {
  try {
    return wire::take_field(rest);
  } catch (const UserError&) {
    refuse();
  }
}

void append_group(std::string_view bytes, std::vector<AnnotatedBox>& boxes) {
  caffe::AnnotationGroup group;
  if (!group.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) refuse();
  for (const caffe::Annotation& annotation : group.annotation()) {
    const caffe::NormalizedBBox& box = annotation.bbox();
    if (!std::isfinite(box.xmin() + box.ymin() + box.xmax() + box.ymax())) {
      throw UserError("its box {} has a corner that is not a finite number", boxes.size() + 1);
    }
    boxes.push_back({{box.xmin(), box.ymin(), box.xmax(), box.ymax()},
                     group.group_label(),
                     annotation.instance_id(),
                     box.difficult()});
  }
}

// The SSD fork moves the boxes by these sizes, so an image file has them too.
std::string sizes_of(const DatumView& datum) {
  return wire::integer_field(caffe::Datum::kChannelsFieldNumber, datum.channels) +
         wire::integer_field(caffe::Datum::kHeightFieldNumber, datum.height) +
         wire::integer_field(caffe::Datum::kWidthFieldNumber, datum.width);
}

}  // namespace

AnnotatedDatumView parse_annotated_datum(std::string_view record) {
  AnnotatedDatumView annotated;
  std::string_view datum;
  while (!record.empty()) {
    const wire::Field field = take_field(record);
    if (field.is_bytes(Stored::kDatumFieldNumber)) datum = field.bytes;
    if (field.is_integer(Stored::kTypeFieldNumber)) annotated.is_for_detection = true;
    if (field.is_bytes(Stored::kAnnotationGroupFieldNumber)) append_group(field.bytes, annotated.boxes);
  }
  if (datum.empty()) refuse();
  annotated.datum = parse_datum(datum);
  return annotated;
}

std::string serialize_annotated_datum(const AnnotatedDatumView& annotated) {
  Stored rest;
  if (annotated.is_for_detection) rest.set_type(Stored::BBOX);
  std::map<int, caffe::AnnotationGroup*> groups;
  for (const AnnotatedBox& box : annotated.boxes) {
    caffe::AnnotationGroup*& group = groups[box.label];
    if (group == nullptr) group = rest.add_annotation_group();
    group->set_group_label(box.label);
    caffe::Annotation& annotation = *group->add_annotation();
    annotation.set_instance_id(group->annotation_size() - 1);
    caffe::NormalizedBBox& stored = *annotation.mutable_bbox();
    stored.set_xmin(box.corners.x1);
    stored.set_ymin(box.corners.y1);
    stored.set_xmax(box.corners.x2);
    stored.set_ymax(box.corners.y2);
    stored.set_difficult(box.difficult);
  }
  const DatumView& datum = annotated.datum;
  return wire::bytes_field(Stored::kDatumFieldNumber, (datum.encoded ? sizes_of(datum) : "") + serialize_datum(datum)) +
         rest.SerializeAsString();
}

}  // namespace cortado

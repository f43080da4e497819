#pragma once

// The schema's main messages, for headers that can do without the weight of proto/caffe.pb.h.
namespace caffe {
class BlobProto;
class LayerParameter;
class NetParameter;
class SolverParameter;
}  // namespace caffe

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

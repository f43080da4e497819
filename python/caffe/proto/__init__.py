"""The messages of caffe.proto. The build generates caffe_pb2."""

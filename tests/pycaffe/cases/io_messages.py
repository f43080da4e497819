"""Arrays to and from Datum and BlobProto. Whether a blob comes back as float32 or float64 varies with protobuf."""

import numpy as np
from kit import fields, normal, note, pixels, raises

import caffe
from caffe.proto import caffe_pb2

io = caffe.io
datum = io.array_to_datum(pixels("x", 2, 3, 2).transpose(2, 0, 1), 7)
note("bytes", [fields(datum), list(datum.SerializeToString())])
note("back", io.datum_to_array(caffe_pb2.Datum.FromString(datum.SerializeToString())))
datum = io.array_to_datum(normal("x", 1, 2, 2).astype(np.float64))
note("floats, with no label", [fields(datum), io.datum_to_array(datum)])
note("label 0", io.array_to_datum(pixels("x", 1, 1, 1), label=0).HasField("label"))
note("two axes", raises(ValueError, io.array_to_datum, np.zeros((2, 2))))
blob = io.array_to_blobproto(normal("data", 2, 3), normal("diff", 2, 3))
note("blob", [fields(blob), io.blobproto_to_array(blob).astype(float)])
note("its diff", io.blobproto_to_array(blob, return_diff=True).astype(float))
mean = caffe_pb2.BlobProto(num=1, channels=3, height=1, width=2, data=range(6))
note("a mean file's old shape", io.blobproto_to_array(mean).astype(float))
note("no shape", raises(ValueError, io.blobproto_to_array, caffe_pb2.BlobProto(data=[1, 2])))
packed = io.arraylist_to_blobprotovector_str([normal("a", 2), normal("b", 1, 2, 1)])
note(
    "vector", [isinstance(packed, bytes), [item.astype(float) for item in io.blobprotovector_str_to_arraylist(packed)]]
)

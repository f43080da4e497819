"""The names that scripts import from Caffe's extension module."""

from caffe._blob import Blob, BlobVec, RawBlobVec
from caffe._layer import Layer
from caffe._net import Net
from caffe._solver import SGDSolver, Solver

__all__ = ["Blob", "BlobVec", "Layer", "Net", "RawBlobVec", "SGDSolver", "Solver"]

"""What Classifier and Detector have in common."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from caffe import io
from caffe._blob import Array
from caffe._net import Net
from caffe._settings import TEST, FilePath


class PreprocessingNet(Net):
    """A TEST net with a Transformer for its first input."""

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        mean: ArrayLike | None,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        if not self.inputs or len(self.blobs[self.inputs[0]].shape) != 4:
            raise ValueError(f"{model_file} needs an Input layer of batch x channels x height x width")
        name = self.inputs[0]
        self.transformer = io.Transformer({name: self.blobs[name].shape})
        self.transformer.set_transpose(name, (2, 0, 1))
        if mean is not None:
            self.transformer.set_mean(name, mean)
        if input_scale is not None:
            self.transformer.set_input_scale(name, input_scale)
        if raw_scale is not None:
            self.transformer.set_raw_scale(name, raw_scale)
        if channel_swap is not None:
            self.transformer.set_channel_swap(name, channel_swap)

    def _first_output_of(self, images: Iterable[ArrayLike]) -> Array:
        name = self.inputs[0]
        rows = np.array([self.transformer.preprocess(name, image) for image in images])
        return self.forward_all(None, **{name: rows})[self.outputs[0]]

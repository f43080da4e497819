"""Classifies whole images."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from caffe import io
from caffe._blob import Array
from caffe._preprocessing_net import PreprocessingNet
from caffe._settings import FilePath


class Classifier(PreprocessingNet):
    """Images are resized to `image_dims`, and cropped to the net's input. The other settings are a Transformer's."""

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        image_dims: Sequence[int] | None = None,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = self.crop_dims.tolist() if image_dims is None else image_dims

    def predict(self, inputs: Iterable[ArrayLike], oversample: bool = True) -> Array:
        """Return a row of scores for each image: the mean over ten crops, or those of the centre."""
        crops = io.oversample((io.resize_image(image, self.image_dims) for image in inputs), self.crop_dims.tolist())
        if not oversample:
            return self._first_output_of(crops[4::10])
        scores: Array = self._first_output_of(crops).reshape(len(crops) // 10, 10, -1).mean(axis=1)
        return scores

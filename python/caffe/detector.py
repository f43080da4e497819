"""Classifies windows of images, as R-CNN does."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from caffe import io
from caffe._blob import Array
from caffe._preprocessing_net import PreprocessingNet
from caffe._settings import FilePath


class Detector(PreprocessingNet):
    """A window is top, left, bottom and right. `context_pad` pixels at each edge of the input show its context."""

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        _, channels, height, width = self.blobs[self.inputs[0]].shape
        if context_pad and not 0 < 2 * context_pad < min(height, width):
            raise ValueError(f"a context_pad of {context_pad} leaves no room in an input of {(height, width)}")
        self.context_pad = context_pad
        self.crop_dims = np.array([height, width, channels])
        # The image that becomes all zeros.
        self.crop_mean = self.transformer.deprocess(self.inputs[0], np.zeros((channels, height, width)))

    def crop(self, im: Array, window: Sequence[int]) -> Array:
        """Cut the window out. With context it has the input's size, and the mean where the image ends."""
        if not self.context_pad:
            top, left, bottom, right = map(int, window)
            return im[top:bottom, left:right]
        size, first, last = self.crop_dims[:2], np.array(window[:2]), np.array(window[2:])
        half = (last - first + 1) / 2
        reach = half * size / (size - 2 * self.context_pad)
        begin, end = np.round(first + half - reach).astype(int), np.round(first + half + reach).astype(int)
        zoom = size / (end - begin + 1)
        inner_begin, inner_end = np.clip(begin, 0, im.shape[:2]), np.clip(end, 0, im.shape[:2])
        place = np.round((inner_begin - begin) * zoom).astype(int)
        extent = np.minimum(np.round((inner_end - inner_begin + 1) * zoom).astype(int), size - place)
        crop = self.crop_mean.copy()
        inner = im[inner_begin[0] : inner_end[0], inner_begin[1] : inner_end[1]]
        crop[place[0] : place[0] + extent[0], place[1] : place[1] + extent[1]] = io.resize_image(inner, extent.tolist())
        return crop

    def detect_windows(
        self, images_windows: Iterable[tuple[FilePath, Iterable[Sequence[int]]]]
    ) -> list[dict[str, Any]]:
        """Take pairs of a file and its windows. Return the `filename`, `window` and `prediction` of each window."""
        detections: list[dict[str, Any]] = []
        crops = []
        for filename, windows in images_windows:
            image = io.load_image(filename)
            for window in windows:
                detections.append({"filename": filename, "window": window})
                crops.append(self.crop(image, window))
        for detection, scores in zip(detections, self._first_output_of(crops) if crops else []):
            detection["prediction"] = scores[:, 0, 0] if scores.shape[1:] == (1, 1) else scores
        return detections

"""From the numbers of some questions to a `Batch` on the device, with nothing to wait for."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rsvqa_ext.data import Pixels, Questions
from rsvqa_ext.features import Extractor, FeatureCache, Features
from rsvqa_ext.inference.devices import send
from rsvqa_ext.inference.progress import Reporter
from rsvqa_ext.models import Batch
from rsvqa_ext.runs import Manifest

Rows = NDArray[np.int64]

GPU_SHARE = 0.4  # of the free memory that features may take; joining their parts needs it twice
HOLD_STEP = 64  # images
WORD_STEP = 8


def cache_features(
    extractor: Extractor, questions: Questions, pixels: Pixels, reporter: Reporter, views: int = 1
) -> FeatureCache:
    """The features of the questions' images, with a bar while missing ones are extracted."""
    with reporter.bar("Extracting features") as advance:
        return FeatureCache(extractor, questions.images, pixels, advance, views)


class Feed:
    """Questions as tokens, beside the cached features of their images."""

    def __init__(
        self, manifest: Manifest, questions: Questions, cache: FeatureCache, device: torch.device
    ) -> None:
        self.questions, self.cache, self.device = questions, cache, device
        self.image = questions.image_index
        self._tokens, lengths = manifest.encode(questions.text.values)  # of each distinct text
        self.lengths = lengths[questions.text.codes]
        self._held: Features | None = None

    def __len__(self) -> int:
        return len(self.image)

    def fits_device(self) -> bool:
        """Whether the device is a GPU with room for every image's features."""
        if self.device.type != "cuda":
            return False
        each = sum(tensor.nbytes for tensor in self.cache.read([0]).tensors().values())
        return each * len(self.cache) <= GPU_SHARE * torch.cuda.mem_get_info(self.device)[0]

    def hold(self) -> None:
        """Keep the features on the device. Otherwise each batch's are read from the cache."""
        steps = np.array_split(np.arange(len(self.cache)), math.ceil(len(self.cache) / HOLD_STEP))
        self._held = Features.concatenate([self.cache.read(step).to(self.device) for step in steps])

    def batch(
        self, rows: Rows, dtype: torch.dtype, *, views: Rows | int = 0, few_shapes: bool = False
    ) -> Batch:
        """Each question is shown its one of `views`, which the cache must hold.

        With `few_shapes`, unused images and positions round those two sizes up.
        """
        shown = self.image[rows] + views * len(self.questions.images)
        images, index = np.unique(shown, return_inverse=True)
        lengths = self.lengths[rows]
        width = int(lengths.max())
        if few_shapes:
            images = np.resize(images, min(len(rows), 1 << (len(images) - 1).bit_length()))
            width += -width % WORD_STEP
        words: NDArray[Any] = self._tokens[self.questions.text.codes[rows], :width]
        numbers, *questions = send(self.device, images, words, lengths, index)
        features = self._stream(images) if self._held is None else self._held.select(numbers)
        return features.to(self.device, dtype).batch(*questions)

    def _stream(self, images: Rows) -> Features:
        features = self.cache.read(images)
        if self.device.type != "cuda":
            return features
        # torch recycles pinned buffers, each only once the copy that reads it has finished.
        pinned = {name: tensor.pin_memory() for name, tensor in features.tensors().items()}
        return Features(**pinned).to(self.device, non_blocking=True)

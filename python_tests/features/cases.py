"""Pictures of noise, and extractors that need no network."""

import numpy as np
import torch
from PIL import Image

from rsvqa_ext.data import Pixels, read_picture
from rsvqa_ext.features import Extractor, FeatureSettings


def noise(seed, height=64, width=64):
    return np.random.default_rng(seed).integers(1, 256, (height, width, 3), np.uint8)


def picture(image):
    return read_picture(image, Pixels())


def write_images(folder, count):
    paths = [folder / f"{number}.png" for number in range(count)]
    for seed, path in enumerate(paths):
        Image.fromarray(noise(seed)).save(path, compress_level=0)
    return paths


def extractor(backbone="tiny", weights=None, **settings):
    defaults = {"size": 64, "precision": "float32"}
    return Extractor.create(backbone, weights, FeatureSettings(**defaults | settings))


def assert_holds(cache, extractor, paths):
    """The cache gives what the extractor makes from the files as they are now."""
    expected = extractor.extract([picture(path) for path in paths])
    torch.testing.assert_close(cache.read(range(len(paths))).tensors(), expected.tensors())

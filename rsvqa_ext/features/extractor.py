"""The one path from pictures to features, shared by training and by answering."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from rsvqa_ext.data import Picture
from rsvqa_ext.errors import InputError
from rsvqa_ext.features.backbones import Backbone, fast_bfloat16, load_backbone, prepare
from rsvqa_ext.features.digests import digest, weights_digest
from rsvqa_ext.features.regions import REGION_SOURCES, DetectedRegions, RegionSource, StoredRegions
from rsvqa_ext.features.settings import FeatureSettings
from rsvqa_ext.features.spec import FeatureSpec
from rsvqa_ext.features.tensors import Features

T = TypeVar("T")

# One pass of the backbone. A CPU is fastest while the activations stay in its caches.
CPU_PIXELS = 4 * 256 * 256
GPU_PIXELS = 32 * 256 * 256
PASS_IMAGES = 32


class Extractor:
    """Makes the features that `spec` describes. Networks are loaded when first needed."""

    def __init__(
        self, spec: FeatureSpec, device: torch.device | str = "cpu", checkpoint: Path | None = None
    ) -> None:
        """`checkpoint` is where the backbone's weights are now, if they have moved."""
        self.spec = spec
        self.device = torch.device(device)
        self.checkpoint = checkpoint or (Path(spec.checkpoint) if spec.checkpoint else None)
        precision = spec.settings.precision
        half = fast_bfloat16(self.device) if precision == "auto" else precision == "bfloat16"
        self.dtype = torch.bfloat16 if half else torch.float32

    @classmethod
    def create(
        cls,
        backbone: str,
        backbone_weights: str | Path | None = None,
        settings: FeatureSettings | None = None,
        device: torch.device | str = "cpu",
        sample: Picture | None = None,
    ) -> Self:
        """A new extractor. `sample` gives the size where the settings say "native"."""
        settings = settings or FeatureSettings()
        if settings.region_files is not None:
            settings = replace(settings, region_files=str(_absolute(settings.region_files)))
        checkpoint = None if backbone_weights is None else _absolute(backbone_weights)
        with torch.random.fork_rng(devices=[]):
            network = load_backbone(backbone, checkpoint, _size(settings, sample))
        source = _region_source(settings, torch.device(device))
        channels, height, width = _map_shape(backbone, network)
        grid = settings.grid or max(height, width)
        region_width = source.width if isinstance(source, StoredRegions) else channels
        spec = FeatureSpec(
            backbone=backbone,
            checkpoint=None if checkpoint is None else str(checkpoint),
            weights=network.identity(),
            detector_weights=source.weights if isinstance(source, DetectedRegions) else None,
            settings=settings,
            size=network.size,
            mean=settings.mean or network.mean,
            std=settings.std or network.std,
            map_shape=(channels, min(height, grid), min(width, grid)),
            region_width=None if source is None else region_width,
        )
        extractor = cls(spec, device)
        extractor._backbone, extractor._source = network, source
        return extractor

    @property
    def key(self) -> str:
        """A digest of everything but the picture that decides the features."""
        settings = replace(self.spec.settings, precision="auto")
        return digest(replace(self.spec, checkpoint=None, settings=settings), str(self.dtype))

    def has_weights(self, stored: str) -> bool:
        """Whether the backbone's are the ones of which a run stored this digest."""
        return stored == self.spec.weights or _has_weights(self._backbone, stored)

    def region_versions(self, paths: Sequence[Path]) -> list[str]:
        """For each image, a digest of what the region files hold for it; empty without files."""
        if self.spec.settings.regions == "files" and isinstance(self._source, StoredRegions):
            return self._source.files.versions([path.name for path in paths])
        return [""] * len(paths)

    @property
    def bytes_per_image(self) -> int:
        regions = self.spec.settings.region_slots * ((self.spec.region_width or 0) + 8)
        return (math.prod(self.spec.map_shape) + regions) * self.dtype.itemsize

    def extract(self, pictures: Sequence[Picture]) -> Features:
        """The features of one or more pictures, on the CPU."""
        return self.extract_from(pictures, lambda picture: picture)

    def extract_from(self, sources: Sequence[T], read: Callable[[T], Picture]) -> Features:
        """The same for `read(source)`, which runs on other threads while the backbone works."""

        def load(source: T) -> tuple[Picture, NDArray[np.uint8]]:
            picture = read(source)
            image = Image.fromarray(picture.rgb)
            return picture, np.asarray(image.resize(self.spec.size[::-1], Image.Resampling.BICUBIC))

        on_cpu = self.device.type == "cpu"
        fitting = (CPU_PIXELS if on_cpu else GPU_PIXELS) // math.prod(self.spec.size)
        step, parts = min(PASS_IMAGES, max(1, fitting)), []
        with ThreadPoolExecutor(torch.get_num_threads() if on_cpu else None) as pool:
            upcoming = pool.map(load, sources[:step])
            for stop in range(step, len(sources) + step, step):
                pictures, resized = zip(*upcoming, strict=True)
                upcoming = pool.map(load, sources[stop : stop + step])
                parts.append(self._run(pictures, torch.from_numpy(np.stack(resized))))
        return Features.concatenate(parts)

    @torch.no_grad()
    def _run(self, pictures: Sequence[Picture], resized: Tensor) -> Features:
        """`resized` is (images, height, width, 3), which is channels-last as it lies."""
        spec = self.spec
        mean, std = (torch.tensor(values, device=self.device) for values in (spec.mean, spec.std))
        images = (resized.to(self.device) / 255 - mean) / std
        with torch.autocast(self.device.type, enabled=False):
            maps = self._network(images.permute(0, 3, 1, 2).to(self.dtype))
            if not maps.isfinite().all():
                raise InputError(
                    f"backbone '{spec.backbone}' gave NaN or infinity; check backbone_weights, "
                    "features.mean and features.std"
                )
            regions = self._regions(pictures, maps)
        if maps.shape[1:] != spec.map_shape:
            maps = F.adaptive_avg_pool2d(maps, spec.map_shape[1:])
        return Features(maps.contiguous(memory_format=torch.channels_last).cpu(), *regions)

    def _regions(self, pictures: Sequence[Picture], maps: Tensor) -> tuple[Tensor, ...]:
        """Padded regions, their lengths and their boxes, or nothing."""
        if self._source is None:
            return ()
        shape = (len(maps), self.spec.settings.region_slots)
        regions = torch.zeros(*shape, self.spec.region_width or 0, dtype=self.dtype)
        lengths, boxes = torch.zeros(len(maps), dtype=torch.int64), torch.zeros(*shape, 4)
        for row, (picture, image_map) in enumerate(zip(pictures, maps, strict=True)):
            found, places = self._source(picture, image_map)
            lengths[row] = count = len(found)
            regions[row, :count], boxes[row, :count] = found, places
        return regions, lengths, boxes

    @cached_property
    def _network(self) -> nn.Module:
        return prepare(self._backbone, self.device, self.dtype)

    @cached_property
    def _backbone(self) -> Backbone:
        # Building a network draws from torch's generator. A seeded run must not depend on
        # whether its features were cached.
        with torch.random.fork_rng(devices=[]):
            backbone = load_backbone(self.spec.backbone, self.checkpoint, self.spec.size)
        if not _has_weights(backbone, self.spec.weights):
            raise _changed(f"backbone '{self.checkpoint or self.spec.backbone}'")
        return backbone

    @cached_property
    def _source(self) -> RegionSource | None:
        source = _region_source(self.spec.settings, self.device)
        if isinstance(source, DetectedRegions) and source.weights != self.spec.detector_weights:
            raise _changed(f"detector '{self.spec.settings.detector}'")
        if isinstance(source, StoredRegions) and source.width != self.spec.region_width:
            raise _changed(f"the width of the regions in {source.files.source}")
        return source


def _has_weights(backbone: Backbone, stored: str) -> bool:
    """Format 1 has the digest of all weights, a transformer's resampled ones too."""
    return stored == backbone.identity() or stored == weights_digest(backbone)


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()


def _size(settings: FeatureSettings, sample: Picture | None) -> tuple[int, int]:
    if settings.size != "native":
        return settings.size, settings.size
    if sample is None:
        raise InputError("features.size is 'native', so the extractor needs a sample picture")
    return sample.rgb.shape[0], sample.rgb.shape[1]


def _map_shape(name: str, backbone: Backbone) -> tuple[int, int, int]:
    try:
        _, channels, height, width = backbone(torch.zeros(1, 3, *backbone.size)).shape
    except (AssertionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"backbone '{name}' gives no map at {backbone.size[1]} x {backbone.size[0]} pixels "
            f"({error}); change features.size, or the backbone"
        ) from error
    return channels, height, width


def _region_source(settings: FeatureSettings, device: torch.device) -> RegionSource | None:
    if settings.regions == "none":
        return None
    with torch.random.fork_rng(devices=[]):
        return REGION_SOURCES[settings.regions](settings, device)


def _changed(what: str) -> InputError:
    return InputError(
        f"{what} is not what this run was trained with; restore the original, or train again"
    )

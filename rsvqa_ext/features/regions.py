"""The three sources of regions. Each gives one picture's regions, from its map or from a file."""

from pathlib import Path

import torch
from torch import Tensor

from rsvqa_ext.data import Picture
from rsvqa_ext.features.boxes import best_boxes, pool_boxes, pyramid_boxes
from rsvqa_ext.features.detectors import load_detector
from rsvqa_ext.features.digests import weights_digest
from rsvqa_ext.features.region_files import RegionFiles
from rsvqa_ext.features.settings import FeatureSettings

Regions = tuple[Tensor, Tensor]  # features (regions, width) and boxes (regions, 4)


class PyramidRegions:
    def __init__(self, settings: FeatureSettings, device: torch.device) -> None:
        self.boxes = pyramid_boxes(settings.pyramid).to(device)

    def __call__(self, picture: Picture, image_map: Tensor) -> Regions:
        return pool_boxes(image_map, self.boxes), self.boxes


class DetectedRegions:
    def __init__(self, settings: FeatureSettings, device: torch.device) -> None:
        self.settings = settings
        self.detector = load_detector(settings.detector)
        self.weights = weights_digest(self.detector)
        self.detector.to(device)

    def __call__(self, picture: Picture, image_map: Tensor) -> Regions:
        # A detector sees the picture at its own aspect, and resizes it as it was trained to.
        image = torch.tensor(picture.rgb, device=image_map.device).permute(2, 0, 1) / 255
        boxes, scores = self.detector(image)
        boxes = best_boxes(boxes, scores, self.settings.min_score, self.settings.max_regions)
        return pool_boxes(image_map, boxes), boxes


class StoredRegions:
    def __init__(self, settings: FeatureSettings, device: torch.device) -> None:
        self.files = RegionFiles(Path(str(settings.region_files)))
        self.width = self.files.width()
        self.most = settings.max_regions

    def __call__(self, picture: Picture, image_map: Tensor) -> Regions:
        features, boxes = self.files.read(Path(picture.name).name, self.width)
        return torch.from_numpy(features[: self.most]), torch.from_numpy(boxes[: self.most])


RegionSource = PyramidRegions | DetectedRegions | StoredRegions
REGION_SOURCES: dict[str, type[RegionSource]] = {
    "pyramid": PyramidRegions,
    "detector": DetectedRegions,
    "files": StoredRegions,
}

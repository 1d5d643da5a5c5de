"""From image files to features on disk, against the loop that one would write with timm."""

import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import limits
from rsvqa_ext.features import Extractor, FeatureCache, FeatureSettings

SIDE = 256
IMAGES = {"cpu": 16, "cuda": 512}


@pytest.fixture
def tiles(tmp_path, device):
    """Noise, stored as RSVQA-LR's tiles are. The time does not depend on the picture."""
    random = np.random.default_rng(0)
    paths = [tmp_path / f"{number}.tif" for number in range(IMAGES[device])]
    for path in paths:
        Image.fromarray(random.integers(1, 256, (SIDE, SIDE, 3), np.uint8)).save(path)
    return paths


def test_extraction(race, device, tiles, tmp_path, monkeypatch):
    # Random weights take the same time as trained ones, and need no network.
    model = timm.create_model("resnet50", zero_init_last=False).eval().requires_grad_(False)
    torch.save(model.state_dict(), weights := tmp_path / "resnet50.pth")
    model.to(device)
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    extractor = Extractor.create("resnet50", weights, FeatureSettings(size=SIDE), device)
    monkeypatch.setenv("RSVQA_CACHE", str(cache := tmp_path / "cache"))

    def read(path):
        return (torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1) / 255 - mean) / std

    def plain(batch_size):
        for start in range(0, len(tiles), batch_size):
            images = torch.stack([read(path) for path in tiles[start : start + batch_size]])
            maps = model.forward_features(images.to(device)).cpu()
            np.save(tmp_path / f"{start}.npy", maps.numpy())
        return maps

    def ours():
        shutil.rmtree(cache, ignore_errors=True)
        return FeatureCache(extractor, tiles)

    with FlopCounterMode(display=False) as counter:
        expected = plain(16)
    found = ours().read(range(len(tiles) - 16, len(tiles))).maps
    tolerance = 1e-4 if (device, found.dtype) == ("cpu", torch.float32) else 0.1
    assert (found - expected).norm() < tolerance * expected.norm()

    race(
        ours,
        {f"plain timm loop, batch {size}": lambda size=size: plain(size) for size in (1, 16)},
        fewest_rounds=3,
        memory=False,
        kind="job",
        job="Extraction, from files to cache",
        units=len(tiles),
        unit="images",
        dtype=str(extractor.dtype).removeprefix("torch."),
        flops=counter.get_total_flops(),  # of direct convolutions
        peak_flops=limits.peak_flops(device, extractor.dtype),
    )

"""Maps a generated scene of a Sentinel-2 product's size, and compares it with the bare backbone.

    python benchmarks/large_scene.py [--backbone NAME] [--side PIXELS] [--bits 8|16]

Prints one JSON record, and exits with 1 if a target is missed. Use an otherwise idle machine.
"""

import argparse
import csv
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

TILE = 256
TRAINING_TILES = 6
WHITE = {8: 255, 16: 3000}
QUESTIONS = ["Is it a rural or an urban area?", "Is there a pond?", "How many forests are there?"]
MOST_GIGABYTES, LEAST_SHARE = 2.0, 0.8


def prepare(folder: Path, side: int, bits: int, backbone: str) -> None:
    """Write the scene, 10 m in UTM and compressed, and train the default recipe for a moment."""
    import numpy as np
    import rasterio
    from rasterio.transform import from_origin

    from rsvqa_ext import Trainer
    from rsvqa_ext.data import generated

    random = np.random.default_rng(0)
    scenes = [generated.lay_out(random) for _ in range(31)]
    painted = [np.array(generated.paint(scene, random).resize((TILE, TILE))) for scene in scenes]
    # Noise makes the file as hard to decompress as real imagery.
    levels = (np.stack(painted) + random.uniform(0, 24, (len(scenes), TILE, TILE, 3))) / 280
    tiles = (levels * WHITE[bits]).astype(f"uint{bits}").transpose(0, 3, 1, 2)

    def write(name: str, side: int, first: int) -> None:
        place = {"crs": "EPSG:32631", "transform": from_origin(600_000, 5_800_020, 10, 10)}
        layout = {"dtype": tiles.dtype, "tiled": True, "compress": "deflate", "zlevel": 1}
        with rasterio.open(folder / name, "w", "GTiff", side, side, 3, **place, **layout) as file:
            for number, (_, block) in enumerate(file.block_windows(), first):
                tile = tiles[number % len(tiles), :, : block.height, : block.width]
                file.write(tile, window=block)

    write("scene.tif", side, 0)
    with (folder / "questions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", *generated.Fact._fields, "split"])
        for number, scene in enumerate(scenes[:TRAINING_TILES]):
            write(name := f"{number}.tif", TILE, number)
            table.writerows([name, *fact, "train"] for fact in generated.ask_about(scene, random))
    settings = {"backbone": backbone, "epochs": 1, "val_split": None, "range": (0, WHITE[bits])}
    Trainer(folder / "questions.csv", out=folder / "run", settings=settings, quiet=True).fit()


def backbone_speed(run: Path, seconds: float = 6) -> float:
    """Tiles a second through the network alone, at the best of a few batch sizes."""
    import torch

    from rsvqa_ext import load

    extractor = load(run).extractor
    network, speeds = extractor._network, []
    for size in (2, 4, 8) if extractor.device.type == "cpu" else (16, 32, 64):
        images = torch.randn(size, *extractor.spec.size, 3).permute(0, 3, 1, 2)
        images = images.to(extractor.device, extractor.dtype)
        with torch.no_grad():
            network(images).sum().item()
            start, done = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < seconds / 3:
                network(images).sum().item()
                done += size
        speeds.append(done / elapsed)
    return max(speeds)


def map_scene(folder: Path) -> dict[str, float]:
    """Run the command as a user would. Its progress lines give the speed once it is under way."""
    command = [sys.executable, "-m", "rsvqa_ext", "map", folder / "run", folder / "scene.tif"]
    command += [*QUESTIONS, "--out", folder / "map.geojson"]
    start, marks = time.perf_counter(), []
    process = subprocess.Popen(command, stdout=sys.stderr, stderr=subprocess.PIPE, text=True)
    for line in process.stderr:
        sys.stderr.write(line)
        if progress := re.match(r"Mapping: ([\d,]+) of", line):
            marks.append((time.perf_counter(), int(progress[1].replace(",", ""))))
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status or len(marks) < 2:
        sys.exit("the map failed, or the scene is too small to time")
    speeds = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(marks)]
    features = json.loads((folder / "map.geojson").read_text())["features"]
    return {
        "tiles": len(features) // len(QUESTIONS),
        "command_seconds": seconds,
        "tiles_per_second": (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0]),
        "slowest_tenth": min(speeds),  # these two are far apart on a busy machine
        "fastest_tenth": max(speeds),
        "peak_gigabytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backbone", default="vit_small_patch14_dinov2.lvd142m")
    parser.add_argument("--side", type=int, default=10_980)
    parser.add_argument("--bits", type=int, choices=WHITE, default=16)
    options = parser.parse_args()
    # A child's peak memory starts at its parent's, so torch is kept out of this process.
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as name, worker:
        folder = Path(name)
        os.environ["RSVQA_CACHE"] = str(folder / "cache")
        worker.submit(prepare, folder, options.side, options.bits, options.backbone).result()
        before = worker.submit(backbone_speed, folder / "run").result()
        record = map_scene(folder)
        alone = (before + worker.submit(backbone_speed, folder / "run").result()) / 2
    record["backbone_tiles_per_second"] = alone
    record["share"] = record["tiles_per_second"] / alone
    record["share_with_start_up"] = record["tiles"] / record["command_seconds"] / alone
    print(json.dumps(vars(options) | {key: round(value, 2) for key, value in record.items()}))
    sys.exit(record["peak_gigabytes"] >= MOST_GIGABYTES or record["share"] < LEAST_SHARE)


if __name__ == "__main__":
    main()

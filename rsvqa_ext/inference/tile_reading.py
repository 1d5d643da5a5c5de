"""Reading a scene's tiles fast enough to keep the backbone busy."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from rsvqa_ext.data import Picture, open_image
from rsvqa_ext.inference.tiling import Place, Tiling

Chunk = dict[Place, Picture]

CHUNK = 32  # tiles
MOST_READERS = 8


@contextmanager
def read_chunks(
    tiling: Tiling, read: Callable[[Tiling, Place], Picture], *, ahead: bool
) -> Iterator[Iterator[Chunk]]:
    """Every tile, by `read` on several threads; with `ahead`, while the last chunk is in use.

    Reading ahead is for a GPU. On a CPU, one more busy thread stalls the backbone's at each of
    their barriers.
    """
    # A reader keeps to its own columns, so that it alone decodes the file's blocks there.
    rows, columns = tiling.grid
    lanes = np.array_split(np.arange(columns), min(columns, _readers(tiling)))
    places = [list(product(range(rows), lane.tolist())) for lane in lanes]
    step = max(1, CHUNK // len(lanes))
    with ExitStack() as held:
        rasters = [held.enter_context(open_image(tiling.raster.name)) for _ in lanes[1:]]
        tilings = [tiling, *(replace(tiling, raster=raster) for raster in rasters)]
        pool = held.enter_context(ThreadPoolExecutor(len(lanes)))

        def read_lane(lane: int, start: int) -> Chunk:
            return {at: read(tilings[lane], at) for at in places[lane][start : start + step]}

        def begin(start: int) -> list[Future[Chunk]]:
            return [pool.submit(read_lane, lane, start) for lane in range(len(lanes))]

        def chunks() -> Iterator[Chunk]:
            begun: list[Future[Chunk]] = []
            for start in range(0, len(places[0]), step):
                parts = [part.result() for part in begun or begin(start)]
                begun = begin(start + step) if ahead else []
                yield {place: picture for part in parts for place, picture in part.items()}

        yield chunks()


def _readers(tiling: Tiling) -> int:
    """Strips would be decoded by every reader, and GDAL shares a VRT's sources between them."""
    raster = tiling.raster
    blocked = raster.driver != "VRT" and raster.block_shapes[0][1] < raster.width
    return min(MOST_READERS, torch.get_num_threads()) if blocked else 1

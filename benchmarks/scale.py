"""Training on generated data of RSVQA-HR's size: time to start, memory, and growth.

    python benchmarks/scale.py

The files have RSVQA-HR's layout and its numbers of images and questions. The images, the backbone
and the model are tiny, so that what grows with the data is not hidden behind arithmetic. Needs
Linux and 1 GB of disk, and exits with 1 if a limit is passed.
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from PIL import Image

IMAGES, QUESTIONS = 10_659, 1_066_316
SPLITS = {"train": 0.615, "val": 0.112, "test": 0.205, "test_phili": 0.068}
MOST_SECONDS_TO_START, MOST_GIGABYTES = 20, 3

SETTINGS = {
    "backbone": "tiny",
    "features.size": 128,
    "epochs": 1,
    "model.question.embedding": 16,
    **{f"model.easy2hard.{layer}": 16 for layer in ("channels", "gru", "fusion", "hidden")},
}
THINGS = [
    " ".join(filter(None, words))
    for words in itertools.product(
        ["", "small", "medium", "large", "square", "circular", "rectangular"],
        ["building", "road", "park", "school", "water area", "grass area", "parking", "pitch"],
        ["", "at the top", "at the bottom", "on the left", "on the right", "next to a road"],
    )
]
TEMPLATES = {
    "presence": "Is there a {0} near the {1}?",
    "comp": "Is the number of {0} greater than the number of {1} in the image?",
    "count": "How many {0} are there near the {1}?",
    "area": "What is the area covered by {0}?",
}


class Measurement(NamedTuple):
    start: float  # seconds until the first step
    total: float  # seconds until one epoch is trained, validated and saved
    gigabytes: float  # the process's own memory at its peak, without mapped files


def write_data(folder: Path, images: int, questions: int) -> None:
    """As in the published files, each split's lists hold a stub for every other record."""
    rng = np.random.default_rng(0)
    (folder / "Data").mkdir(parents=True)
    for number in range(images):
        pixels = rng.integers(1, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(folder / "Data" / f"{number}.tif")
    image_of = (np.arange(questions) * images // questions).tolist()
    kinds = rng.choice(list(TEMPLATES), questions).tolist()
    draws = rng.integers(len(THINGS), size=(questions, 3)).tolist()
    homes = np.searchsorted(np.cumsum(list(SPLITS.values())), np.arange(images) / images).tolist()

    def question(n: int) -> dict[str, object]:
        text = TEMPLATES[kinds[n]].format(THINGS[draws[n][0]], THINGS[draws[n][1]])
        return {"img_id": image_of[n], "type": kinds[n], "question": text, "answers_ids": [n]}

    def answer(n: int) -> dict[str, object]:
        draw = draws[n][2]
        amounts = {"count": str(draw % 90), "area": f"{draw * 7}m2"}
        return {"question_id": n, "answer": amounts.get(kinds[n], "yes" if draw % 2 else "no")}

    lists = {
        "questions": (image_of, question),
        "answers": (image_of, answer),
        "images": (range(images), lambda n: {"original_name": f"{n // 100}_0-{n}.tif"}),
    }
    for (home, split), (name, (owners, fields)) in itertools.product(
        enumerate(SPLITS), lists.items()
    ):
        records = [
            {"id": n, "active": True, "date_added": 1.5e9, "people_id": 0, **fields(n)}
            if homes[image] == home
            else {"id": n, "active": False}
            for n, image in enumerate(owners)
        ]
        path = folder / f"USGS_split_{split}_{name}.json"
        path.write_bytes(msgspec.json.encode({name: records}))


def measure(folder: Path) -> Measurement:
    """Fills a cache, and then times `rsvqa train` on it."""
    environment = os.environ | {"RSVQA_CACHE": str(folder / "cache")}
    rsvqa = [sys.executable, "-m", "rsvqa_ext"]
    arguments = [str(folder), *(f"--set={key}={value}" for key, value in SETTINGS.items())]
    extract, train = [*rsvqa, "extract", *arguments], [*rsvqa, "train", *arguments]
    subprocess.run(extract, env=environment, stdout=subprocess.DEVNULL, check=True)
    began, peak = time.perf_counter(), [0]
    with subprocess.Popen(
        [*train, f"--out={folder / 'run'}"],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        threading.Thread(target=watch_memory, args=(process.pid, peak), daemon=True).start()
        lines = {line: time.perf_counter() - began for line in process.stderr or ()}
    if process.returncode:
        sys.exit("".join(lines))
    start = next(seconds for line, seconds in lines.items() if line.startswith("Training"))
    return Measurement(start, time.perf_counter() - began, peak[0] * 1024 / 1e9)


def watch_memory(pid: int, peak: list[int]) -> None:
    with suppress(OSError):  # the process has ended
        while found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            peak[0] = max(peak[0], int(found[1]))
            time.sleep(0.02)


def main() -> None:
    print(f"{'images':>8}{'questions':>11}{'start':>9}{'one epoch':>11}{'memory':>10}")
    results = []
    for share in (10, 1):
        images, questions = round(IMAGES / share), round(QUESTIONS / share)
        with tempfile.TemporaryDirectory() as scratch:
            write_data(Path(scratch), images, questions)
            results.append(one := measure(Path(scratch)))
        print(
            f"{images:>8,}{questions:>11,}{one.start:>7.1f} s{one.total:>9.1f} s"
            f"{one.gigabytes:>7.2f} GB"
        )
    tenth, whole = results
    verdicts = {
        f"starts within {MOST_SECONDS_TO_START} s": whole.start <= MOST_SECONDS_TO_START,
        f"stays under {MOST_GIGABYTES} GB": whole.gigabytes < MOST_GIGABYTES,
        f"ten times the questions take {whole.total / tenth.total:.1f} times as long": (
            whole.total <= 10 * tenth.total
        ),
    }
    for claim, met in verdicts.items():
        print(f"{'ok' if met else 'FAILED':<8}{claim}")
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()

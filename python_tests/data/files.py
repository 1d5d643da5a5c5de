"""Writers of generated files in each format, independent of the readers under test."""

import csv
import json
import struct
import zlib

import numpy as np
import rasterio
from PIL import Image

HEADER = ["image", "question", "answer"]
UTM = {"crs": "EPSG:32631", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_800_000)}


def noise(seed=0, shape=(12, 16, 3)):
    """No pixel is 0, which stands for nodata."""
    return np.random.default_rng(seed).integers(1, 256, shape, np.uint8)


def write_picture(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(seed)).save(path)
    return path


def write_vast_png(path, width, height):
    """A small file whose header declares this size."""
    content = write_picture(path).read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    return path


def write_raster(path, array, descriptions=None, driver="GTiff", **options):
    """`array` is (height, width) or (height, width, bands)."""
    bands = np.atleast_3d(array).transpose(2, 0, 1)
    size = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(path, "w", driver=driver, dtype=bands.dtype, **size, **options) as raster:
        raster.write(bands)
        if descriptions:
            raster.descriptions = descriptions
    return path


def write_vrt(path, sources, shape, dtype="UInt16"):
    """What `gdalbuildvrt -separate` writes."""
    bands = "".join(
        f'<VRTRasterBand dataType="{dtype}" band="{band}"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename><SourceBand>1</SourceBand>'
        "</SimpleSource></VRTRasterBand>"
        for band, source in enumerate(sources, 1)
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{shape[1]}" rasterYSize="{shape[0]}"><SRS>{UTM["crs"]}</SRS>'
        f"<GeoTransform>{str(UTM['transform'].to_gdal())[1:-1]}</GeoTransform>{bands}</VRTDataset>"
    )
    return path


def write_level_2a(folder, rgb, name="scene"):
    """Sentinel-2 band files whose values 1000 to 3550 are the picture, with black as the fill 0."""
    values = np.where(rgb.any(2, keepdims=True), rgb.astype(np.uint16) * 10 + 1000, 0)
    sources = [f"{name}_20240601T104619_{band}_10m.jp2" for band in ("B02", "B03", "B04")]
    for source, plane in zip(sources, values.transpose(2, 0, 1)[::-1], strict=True):
        lossless = {"quality": 100, "reversible": "YES"}
        write_raster(folder / source, plane, driver="JP2OpenJPEG", **lossless, **UTM)
    return write_vrt(folder / f"{name}.vrt", sources, rgb.shape)


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return path


def read_csv(path, **dialect):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, **dialect))


def write_rsvqa(folder, prefix, splits):
    """`splits` maps a name to (image, type, question, answer) rows. Images are left to the caller.

    As in the published files, each list holds a stub for every record of the other splits.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rows = [(split, *row) for split, own in splits.items() for row in own]
    for split in splits:
        questions, answers, images = [], [], {}
        for number, (home, image, kind, question, answer) in enumerate(rows):
            asked = {"img_id": image, "type": kind, "question": question, "answers_ids": [number]}
            answered = {"question_id": number, "answer": answer}
            source = {"original_name": f"scene_{image // 2}_512-{image}.tif"}
            active = home == split
            questions.append({"id": number, "active": active, **(asked if active else {})})
            answers.append({"id": number, "active": active, **(answered if active else {})})
            images[image] = {"id": image, "active": active, **(source if active else {})}
        parts = {"questions": questions, "answers": answers[::-1], "images": list(images.values())}
        for part, records in parts.items():
            (folder / f"{prefix}_split_{split}_{part}.json").write_text(json.dumps({part: records}))
    return folder


def write_vqa_v2(folder, split, rows):
    """Rows are (question id, image id, question, answer type, references or None)."""
    (folder / split.replace("-dev", "")).mkdir(parents=True, exist_ok=True)
    questions = [{"image_id": row[1], "question": row[2], "question_id": row[0]} for row in rows]
    annotations = [
        {
            "question_type": " ".join(question.lower().split()[:2]),
            "multiple_choice_answer": references[0],
            "answers": [
                {"answer": answer, "answer_confidence": "yes", "answer_id": position}
                for position, answer in enumerate(references, 1)
            ],
            "image_id": image,
            "answer_type": kind,
            "question_id": number,
        }
        for number, image, question, kind, references in reversed(rows)
        if references
    ]
    asked = folder / f"v2_OpenEnded_mscoco_{split}_questions.json"
    asked.write_text(json.dumps({"info": {}, "questions": questions}))
    if annotations:
        answered = folder / f"v2_mscoco_{split}_annotations.json"
        answered.write_text(json.dumps({"info": {}, "annotations": annotations}))
    return folder

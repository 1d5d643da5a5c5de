import re
from collections import Counter, defaultdict

import numpy as np
from PIL import Image

from rsvqa_ext.data import DataSettings, image_digests, open_data, write_scenes

COLOURS = {
    "building": (214, 48, 40),
    "pond": (24, 88, 224),
    "forest": (8, 72, 24),
    "field": (252, 224, 48),
}


def answer_by_looking(path, question):
    pixels = np.asarray(Image.open(path))
    if "rural" in question:
        return "urban" if (pixels == 225).all(2).any() else "rural"
    plots = pixels.reshape(4, 32, 4, 32, 3)
    if "top" in question or "bottom" in question:
        plots = plots[:2] if "top" in question else plots[2:]
        plots = plots[:, :, :2] if "left" in question else plots[:, :, 2:]
    counts = {kind: (plots == rgb).all(4).any((1, 3)).sum() for kind, rgb in COLOURS.items()}
    named = [counts[kind] for kind in re.findall("|".join(COLOURS), question)]
    if question.startswith("How many"):
        return str(named[0])
    first, second = [*named, 0][:2]
    return "yes" if (first < second if "fewer" in question else first > second) else "no"


def test_every_answer_can_be_read_off_the_picture():
    questions = open_data(None, DataSettings(scenes=12)).split("all")
    assert set(questions.types.values) == {"presence", "count", "comp", "rural_urban", "position"}
    for row, image in enumerate(questions.image_index):
        seen = answer_by_looking(questions.images[image], questions.text[row])
        assert questions.answers[row, 0] == seen, questions.text[row]


def test_the_words_alone_answer_little_more_than_half():
    dataset = open_data(None, DataSettings(scenes=180))
    train, val = dataset.split("train"), dataset.split("val")
    seen = defaultdict(Counter)
    for question, answer in zip(train.text.tolist(), train.answers.tolist(), strict=True):
        seen[question][answer] += 1
    guesses = [seen[question].most_common(1)[0][0] for question in val.text.tolist()]
    assert np.mean(np.array(guesses) == val.answers.tolist()) < 0.56
    assert "generated" in dataset.notes[0]


def test_no_picture_is_in_two_splits():
    images = open_data(None, DataSettings(scenes=180)).split("all").images
    assert len(set(image_digests(images))) == 180


def test_deleted_scenes_come_back_the_same():
    image = write_scenes(4).with_name("0002.png")
    digest = image_digests([image])
    image.unlink()
    write_scenes(4)
    assert image_digests([image]) == digest

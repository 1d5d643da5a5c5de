"""What training does for a GPU's sake: on the CPU as far as that goes, and on a GPU if any."""

import numpy as np
import pytest
import torch

from python_tests.training import cases
from rsvqa_ext import load
from rsvqa_ext.inference import feed
from rsvqa_ext.runs import load_recipe, recipe_names
from rsvqa_ext.training import trainer
from rsvqa_ext.training.batches import Share
from rsvqa_ext.training.learner import Learner
from rsvqa_ext.training.processes import Processes

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def test_no_recipe_captures_by_default():
    assert not any(load_recipe(name).cuda_graph for name in recipe_names())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("recipe", "passes"), [("easy2hard", 1), ("easy2hard", 4), ("jgrcan", 1)])
def test_padding_and_capture_do_not_change_training(tmp_path, device, recipe, passes):
    options = {"recipe": recipe, "device": device}
    settings = cases.STEADY | {"cuda_graph": True, "accumulation": passes}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        padded = cases.train(tmp_path / "padded", settings, **options)
        cases.assert_alike(padded, cases.train(tmp_path / "plain", cases.STEADY, **options))


# With views, a batch may hold an image twice: turned, and plain for questions about directions.
@pytest.mark.parametrize(("views", "counts"), [(1, (8, 16)), (8, (16, 32))])
def test_padding_leaves_few_shapes_to_capture(tmp_path, views, counts):
    shapes = set()

    class Watched(cases.Table):
        def forward(self, batch):
            shapes.add((len(batch.maps), *batch.tokens.shape))
            return super().forward(batch)

    settings = {"scenes": 30, "cuda_graph": True, "questions_per_image": 5, "val_split": None}
    cases.train(tmp_path, settings | {"views": views}, model=Watched)
    assert shapes
    assert shapes <= {(images, 50, words) for images in counts for words in (8, 16)}


@pytest.mark.parametrize("device", DEVICES)
def test_features_held_on_the_device_train_like_streamed_ones(tmp_path, monkeypatch, device):
    monkeypatch.setattr(feed, "HOLD_STEP", 3)
    runs = []
    for fits in (True, False):
        monkeypatch.setattr(feed.Feed, "fits_device", lambda self, fits=fits: fits)
        runs.append(cases.train(tmp_path / str(fits), cases.STEADY, recipe="jgrcan", device=device))
    (cases.assert_identical if device == "cpu" else cases.assert_alike)(*runs)


@pytest.mark.filterwarnings("ignore:.*reference")
def test_a_pass_reads_nothing_back_from_the_device(tmp_path, monkeypatch):
    """Meta tensors have no values, so whatever would wait for a GPU raises on them."""
    meta, gradients = torch.device("meta"), []

    def one_pass(run, manifest, learner, *_):
        learner.feed.device = meta
        learner.feed.hold()
        learner = Learner(learner.model.to(meta), manifest, learner.feed, Processes(meta))
        assert learner.accumulate(Share(np.arange(7), 7, last=True)).shape == (2, 1, 7)
        gradients.append(learner.model.logits.grad)

    monkeypatch.setattr(trainer, "train_to_end", one_pass)
    cases.train(tmp_path, model=cases.Table)
    assert gradients[0].is_meta


@needs_cuda
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_run_from_a_gpu_answers_alike_on_the_cpu(tmp_path, precision):
    run = cases.train(tmp_path, {"precision": precision}, device="cuda")
    assert run.epochs()[-1].loss < run.epochs()[0].loss
    scores = [load(tmp_path, device=name).evaluate().overall_accuracy for name in ("cuda", "cpu")]
    assert scores[0] == pytest.approx(scores[1], abs=3)

"""Boxes from a pyramid and from detectors, and the features under them."""

import pytest
import torch
import torchvision
from torch import nn
from torchvision.ops import box_iou, roi_align

from python_tests.features import cases
from python_tests.models import cases as models
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import Extractor, FeatureCache
from rsvqa_ext.features.boxes import pool_boxes
from rsvqa_ext.models import Sizes, build_model


class Fixed(nn.Module):
    def __init__(self, boxes, scores):
        super().__init__()
        self.register_buffer("boxes", torch.tensor(boxes).reshape(-1, 4))
        self.register_buffer("scores", torch.tensor(scores))

    def forward(self, image):
        return self.boxes, self.scores


def use(monkeypatch, detector):
    monkeypatch.setattr("rsvqa_ext.features.regions.load_detector", lambda name: detector)


def answer(extractor, features):
    spec = extractor.spec
    sizes = Sizes(map_shape=spec.map_shape, region_width=spec.region_width, words=3, answers=4)
    one = torch.ones(1, dtype=torch.int64)
    return build_model(models.jgrcan(), sizes)(features.batch(one[None], one, one - 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_box_is_pooled_as_roi_align_does(seed):
    torch.manual_seed(seed)
    image_map, boxes = torch.randn(5, 6, 9), torch.rand(7, 2, 2).sort(1).values.flatten(1)
    boxes[0] = torch.tensor([0.0, 0, 1, 1])
    in_cells = [boxes * torch.tensor([9, 6, 9, 6])]
    expected = roi_align(image_map[None], in_cells, (6, 9), sampling_ratio=1, aligned=True)
    torch.testing.assert_close(pool_boxes(image_map, boxes), expected.mean((2, 3)))


def test_the_pyramid_runs_from_the_whole_picture_to_its_cells_row_by_row():
    extractor = cases.extractor(size=128, regions="pyramid", pyramid=(1, 2))
    features = extractor.extract([cases.picture(cases.noise(0, 8, 8))])
    assert features.region_lengths.tolist() == [5]
    assert features.boxes[0, [0, 2]].tolist() == [[0, 0, 1, 1], [0.5, 0, 1, 0.5]]
    torch.testing.assert_close(features.regions[0, 0], features.maps[0].mean((1, 2)))
    x, y = features.regions[0, 1:, -2:].sign().T.tolist()  # the tiny backbone's coordinates
    assert (x, y) == ([-1, 1, -1, 1], [-1, -1, 1, 1])


@pytest.mark.parametrize(("most", "kept"), [(2, [2, 0]), (5, [2, 0, 3])])
def test_the_best_boxes_above_the_threshold_are_kept(monkeypatch, most, kept):
    boxes = torch.tensor([[number / 10, -0.1, 0.5, 1.2] for number in range(4)])
    use(monkeypatch, Fixed(boxes.tolist(), [0.8, 0.7, 0.9, 0.71]))
    extractor = cases.extractor(regions="detector", max_regions=most)
    features = extractor.extract([cases.picture(cases.noise(0))])
    assert features.region_lengths.tolist() == [len(kept)]
    assert features.regions.shape == (1, most, 66)
    torch.testing.assert_close(features.boxes[0, : len(kept)], boxes[kept].clamp(0, 1))
    assert not features.regions[0, len(kept) :].any()


def test_an_image_with_no_region_is_cached_and_answered(tmp_path, monkeypatch):
    use(monkeypatch, Fixed([], []))
    extractor = cases.extractor(regions="detector")
    features = FeatureCache(extractor, cases.write_images(tmp_path, 1)).read([0])
    assert features.region_lengths.tolist() == [0]
    assert answer(extractor, features).isfinite().all()


def test_a_run_refuses_another_detector(monkeypatch):
    use(monkeypatch, Fixed([0.0, 0, 1, 1], [0.9]))
    extractor = cases.extractor(regions="detector")
    use(monkeypatch, Fixed([0.0, 0, 1, 1], [0.8]))
    assert cases.extractor(regions="detector").key != extractor.key
    with pytest.raises(InputError, match=r"detector .* not what this run"):
        Extractor(extractor.spec).extract([cases.picture(cases.noise(0))])


def test_faster_r_cnn_with_random_weights(monkeypatch):
    torch.manual_seed(0)
    small = {"min_size": 64, "rpn_post_nms_top_n_test": 8, "box_score_thresh": 0, "num_classes": 2}
    name = "fasterrcnn_resnet50_fpn"
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, **small)
    monkeypatch.setattr(torchvision.models, "get_model", lambda *_, **__: model)
    extractor = cases.extractor(regions="detector", min_score=0.0, max_regions=3)
    rgb = cases.noise(0, 40, 80)
    features = extractor.extract([cases.picture(rgb)])
    expected = model([torch.tensor(rgb).permute(2, 0, 1) / 255])[0]["boxes"][:3]
    assert features.region_lengths.tolist() == [3]
    torch.testing.assert_close(features.boxes[0] * torch.tensor([80, 40, 80, 40]), expected)


def test_a_folder_that_holds_no_detector_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"features\.detector"):
        cases.extractor(regions="detector", detector=str(tmp_path))


@pytest.mark.network
def test_detr_finds_the_pitcher_his_glove_and_the_ball(real_data):
    pytest.importorskip("transformers")
    extractor = cases.extractor(size=448, regions="detector", detector="facebook/detr-resnet-50")
    photograph = real_data / "vqa-v2" / "train2014" / "COCO_train2014_000000458752.jpg"
    features = extractor.extract([cases.picture(photograph)])
    seen = torch.tensor([[230, 160, 380, 478], [248, 305, 298, 355], [276, 161, 293, 178]])
    found = features.boxes[0, :3] * torch.tensor([640, 480, 640, 480])
    assert features.region_lengths.tolist() == [3]
    assert (box_iou(seen, found).amax(1) > 0.7).all()
    assert answer(extractor, features).isfinite().all()

"""timm's architectures with random weights, against timm's own forward pass."""

import pytest
import safetensors.torch
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from torch import nn

from python_tests.features import cases
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import Extractor, FeatureCache
from rsvqa_ext.features.backbones import load_backbone, prepare
from rsvqa_ext.features.batch_norm import fold_batch_norms
from rsvqa_ext.features.convolutions import Winograd
from rsvqa_ext.features.digests import weights_digest
from rsvqa_ext.features.residual_blocks import FusedBlock
from rsvqa_ext.runs import load_recipe

RGB = cases.noise(0)


def stirred(model):
    """Fresh batch norms are the identity, and would hide a wrong fold."""
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight, norm.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
            for tensor in (norm.bias, norm.running_mean):
                nn.init.normal_(tensor, std=0.2)
    return model.eval()


def saved(path, name="test_resnet", seed=0, **options):
    torch.manual_seed(seed)
    model = stirred(timm.create_model(name, **options))
    torch.save(model.state_dict(), path)
    return model


@torch.no_grad()
def plain_features(model, rgb, mean=None, std=None):
    mean = torch.tensor(mean or model.pretrained_cfg["mean"])
    std = torch.tensor(std or model.pretrained_cfg["std"])
    return model.forward_features(((torch.tensor(rgb) / 255 - mean) / std).permute(2, 0, 1)[None])


def maps(extractor, rgb=RGB):
    return extractor.extract([cases.picture(rgb)]).maps.float()


def error(actual, expected):
    assert actual.shape == expected.shape
    return (actual - expected).norm() / expected.norm()


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_byobnet"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.03)])
def test_convolutional_maps_match_with_every_norm_folded(tmp_path, name, precision, tolerance):
    model = saved(tmp_path / "w.pth", name)
    extractor = cases.extractor(name, tmp_path / "w.pth", precision=precision)
    assert error(maps(extractor), plain_features(model, RGB)) < tolerance
    assert not any(isinstance(m, nn.BatchNorm2d) for m in extractor._network.modules())


@pytest.mark.parametrize(
    ("name", "options", "fused"),
    [
        ("resnet10t", {}, 4),
        ("resnet14t", {}, 4),
        ("resnet14t", {"cardinality": 8, "base_width": 16, "output_stride": 16}, 4),
        ("resnet10t", {"block_args": {"attn_layer": "se"}}, 0),
        ("resnet10t", {"act_layer": "silu"}, 0),
    ],
    ids=["basic", "bottleneck", "grouped and dilated", "squeeze and excite", "silu"],
)
@torch.no_grad()
def test_residual_blocks_are_fused_only_where_that_is_the_same_function(name, options, fused):
    torch.manual_seed(0)
    model = stirred(timm.create_model(name, num_classes=0, global_pool="", **options))
    model.size, images = (32, 32), torch.randn(2, 3, 72, 40)
    network = prepare(model, torch.device("cpu"), torch.float32)
    for batch in (images, images[:1, :, :33]):  # The weights are laid out for the first shape.
        assert error(network(batch), model(batch)) < 1e-5
    if torch.cpu.get_capabilities().get("avx2"):
        assert sum(isinstance(block, FusedBlock) for block in network.modules()) == fused


@given(st.tuples(*[st.integers(1, 11)] * 5), st.booleans(), st.booleans())
@torch.no_grad()
def test_winograds_convolution_at_any_size(sizes, bias, with_shortcut):
    torch.manual_seed(0)
    images, inputs, outputs, height, width = sizes
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)
    maps = torch.randn(images, inputs, height, width)
    shortcut = torch.randn(images, outputs, height, width) if with_shortcut else None
    expected = (layer(maps) + (shortcut if with_shortcut else 0)).relu()
    torch.testing.assert_close(Winograd(layer)(maps, shortcut), expected, atol=5e-5, rtol=0)


def test_the_grid_of_the_jgrcan_paper_with_random_weights(tmp_path):
    recipe, rgb = load_recipe("jgrcan-paper"), cases.noise(0, 448, 448)
    model = saved(tmp_path / "w.pth", recipe.backbone)
    sizes = {"size": recipe.features.size, "grid": recipe.features.grid}
    found = maps(cases.extractor(recipe.backbone, tmp_path / "w.pth", **sizes), rgb)
    assert found.shape == (1, 2048, 7, 7)
    assert error(found, nn.AvgPool2d(2)(plain_features(model, rgb))) < 1e-4


def test_a_norm_whose_input_has_a_second_reader_is_not_folded():
    class Skip(nn.Sequential):
        def forward(self, images):
            convolved = self[0](images)
            return self[1](convolved) + convolved

    network, images = stirred(Skip(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4))), torch.randn(1, 3, 4, 4)
    torch.testing.assert_close(fold_batch_norms(network, images)(images), network(images))


def test_patch_tokens_become_a_map_at_the_nearest_whole_patches(tmp_path):
    model = saved(tmp_path / "w.pth", "test_vit", img_size=64)
    extractor = cases.extractor("test_vit", tmp_path / "w.pth", size=70)
    assert extractor.spec.size == (64, 64)
    expected = plain_features(model, RGB)[:, 1:].unflatten(1, (4, 4)).permute(0, 3, 1, 2)
    assert error(maps(extractor), expected) < 1e-4
    assert error(maps(Extractor(extractor.spec)), expected) < 1e-4


def test_a_transformer_takes_a_size_that_it_was_not_saved_at(tmp_path):
    saved(tmp_path / "w.pth", "test_vit")
    assert maps(cases.extractor("test_vit", tmp_path / "w.pth", size=96)).shape == (1, 64, 6, 6)


def test_a_transformers_identity_is_of_its_saved_positions_and_not_the_resampled(tmp_path):
    """Resampling rounds differently on another processor, where the run must still answer."""
    model = saved(path := tmp_path / "w.pth", "test_vit")
    extractor = cases.extractor("test_vit", path, size=96)
    assert cases.extractor("test_vit", path, size=64).spec.weights == extractor.spec.weights
    in_format_1 = weights_digest(load_backbone("test_vit", path, (96, 96)))
    old = Extractor(replace(extractor.spec, weights=in_format_1))
    assert torch.equal(maps(old), maps(extractor))
    assert extractor.has_weights(in_format_1)
    torch.save(model.state_dict() | {"pos_embed": model.pos_embed + 1}, path)
    assert not cases.extractor("test_vit", path, size=96).has_weights(extractor.spec.weights)


def test_a_network_that_puts_channels_last_gives_the_same_layout(tmp_path):
    model = saved(tmp_path / "w.pth", "test_mambaout")
    expected = plain_features(model, RGB).permute(0, 3, 1, 2)
    assert error(maps(cases.extractor("test_mambaout", tmp_path / "w.pth")), expected) < 1e-4


@pytest.mark.parametrize("form", ["plain", "safetensors", "trainer", "headless"])
def test_a_checkpoint_with_its_own_mean_and_deviation(tmp_path, form):
    path, own = tmp_path / "w.pth", {"mean": (0.1, 0.2, 0.3), "std": (0.3, 0.1, 0.2)}
    model = saved(path, num_classes=0 if form == "headless" else 7)
    if form == "safetensors":
        safetensors.torch.save_file(model.state_dict(), path := tmp_path / "w.safetensors")
    elif form == "trainer":
        weights = {f"module.{key}": value for key, value in model.state_dict().items()}
        torch.save({"epoch": 3, "state_dict": weights}, path)
    extractor = cases.extractor("test_resnet", path, **own)
    assert error(maps(extractor), plain_features(model, RGB, **own)) < 1e-4


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if k != "bn1.weight"}, "lacks 1 .*'bn1.weight'"),
        (lambda w: {f"encoder.{k}": v for k, v in w.items()}, "lacks"),
        (lambda w: w | {"layer4.9.conv1.weight": torch.ones(1)}, "has 1 .*'layer4.9"),
        (lambda w: w | {"bn1.weight": torch.ones(1)}, "size mismatch"),
        (lambda w: w | {"bn1.weight": w["bn1.weight"] * torch.nan}, "NaN"),
        (lambda w: nn.Linear(1, 1), "plain weights"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, spoil, message):
    path = tmp_path / "w.pth"
    torch.save(spoil(saved(path).state_dict()), path)
    with pytest.raises(InputError, match=f"(?s){message}"):
        maps(cases.extractor("test_resnet", path))


def test_a_cut_or_missing_checkpoint_and_a_wrong_name_are_refused(tmp_path):
    saved(path := tmp_path / "w.pth")
    path.write_bytes(path.read_bytes()[:-100])
    for name, weights, message in [
        ("test_resnet", path, r"w\.pth does not hold"),
        ("test_resnet", tmp_path / "gone.pth", r"gone\.pth is not a file"),
        ("tiny", path, "has no weights"),
        ("resnt50", None, "backbone 'resnt50'"),
    ]:
        with pytest.raises(InputError, match=message):
            cases.extractor(name, weights)


def test_weights_are_known_by_their_values_and_not_by_their_path(tmp_path):
    paths, first, moved = cases.write_images(tmp_path, 2), tmp_path / "a.pth", tmp_path / "b.pth"
    saved(first)
    extractor = cases.extractor("test_resnet", first)
    FeatureCache(extractor, paths)
    first.rename(moved)
    assert FeatureCache(cases.extractor("test_resnet", moved), paths).extracted == 0
    torch.testing.assert_close(maps(Extractor(extractor.spec, checkpoint=moved)), maps(extractor))
    saved(first, seed=1)
    assert FeatureCache(cases.extractor("test_resnet", first), paths).extracted == 2
    with pytest.raises(InputError, match="not what this run was trained with"):
        maps(Extractor(extractor.spec))


def test_loading_a_backbone_leaves_the_random_stream_alone(tmp_path):
    saved(tmp_path / "w.pth")
    before = torch.get_rng_state()
    maps(Extractor(cases.extractor("test_resnet", tmp_path / "w.pth").spec))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.network
def test_pretrained_maps_of_a_real_tile_match_timm(real_data):
    rgb = cases.picture(min((real_data / "rsvqa-lr" / "Images_LR").glob("*.tif"))).rgb
    expected = plain_features(timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), rgb)
    for precision, tolerance in (("float32", 1e-4), ("bfloat16", 0.1)):
        extractor = cases.extractor("resnet18.a1_in1k", size=256, precision=precision)
        assert error(maps(extractor, rgb), expected) < tolerance

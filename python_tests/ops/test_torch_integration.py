"""The ops as torch sees them: registration, compilation, autocast and errors."""

import inspect
import os
import subprocess
import sys
import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from python_tests.ops.cases import TINY, needs_kernel, with_options
from rsvqa_ext import ops
from rsvqa_ext.ops import backend, check, examples


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "rsvqa":
            self.calls.append((function, args))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("op", TINY)
def test_opcheck(op, any_device):
    needs_kernel(op, any_device)
    with Recorder() as recorder:
        TINY[op]().to(any_device, torch.float32).results(getattr(ops, op))
    (forward, arguments), (backward, gradients) = recorder.calls
    torch.library.opcheck(forward, arguments)
    constant = [one.detach() if torch.is_tensor(one) else one for one in gradients]
    torch.library.opcheck(backward, constant, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.release)])
def test_all_ops_compile_into_one_graph(dynamic, any_device):
    drawn = [build().to(any_device, torch.float32) for build in TINY.values()]
    drawn.append(
        examples.affine_sample(channels=6, channels_last=False).to(any_device, torch.float)
    )
    drawn.append(with_options(drawn[6], age=torch.tensor(3.0, device=any_device)))
    functions = [getattr(ops, example.op) for example in drawn]
    arguments = [example.inputs | example.options for example in drawn]
    inputs = [one for example in drawn for one in example.inputs.values()]

    def total(arguments):
        results = [function(**named) for function, named in zip(functions, arguments, strict=True)]
        return sum((one[0] if isinstance(one, tuple) else one).square().mean() for one in results)

    found = torch.compile(total, fullgraph=True, dynamic=dynamic)(arguments)
    expected = total(arguments)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, inputs) for one in (found, expected)))


def test_compiled_calls_drop_different_elements(any_device):
    inputs = TINY["attention"]().to(any_device, torch.float32).inputs

    @torch.compile(fullgraph=True, backend="aot_eager")
    def twice():
        return [ops.attention(**inputs, dropout_p=0.5) for _ in range(2)]

    assert not torch.equal(*twice())


@pytest.mark.parametrize("op", TINY)
def test_autocast(op, any_device):
    example = TINY[op]().to(any_device, torch.float32)
    with torch.autocast(any_device, torch.bfloat16):
        found = example.results(getattr(ops, op))
    stays = op.startswith(("affine", "weighted", "locate")) or (op, any_device) == ("gru", "cuda")
    assert found["output 0"].dtype == (torch.float32 if stays else torch.bfloat16)
    expected = example.results(getattr(ops.reference, op))
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=0.1, atol=0.1)


def test_coordinates_stay_float32_under_autocast(any_device):
    stripes = (torch.arange(1024, device=any_device) % 2).bfloat16().view(1, 1, 1, -1)
    theta = torch.tensor([[[1, 0, 0.5 + 2 / 1024], [0, 1, 0]]], device=any_device)
    with torch.autocast(any_device, torch.bfloat16):
        assert torch.equal(ops.affine_sample(stripes, theta)[..., :700], stripes[..., 257:957])


@pytest.mark.parametrize("op", TINY)
def test_a_second_derivative_raises(op, any_device):
    needs_kernel(op, any_device)
    example = TINY[op]().to(any_device, torch.float32)
    total = example.forward(getattr(ops, op))[0].sum()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(total, [*example.inputs.values()], create_graph=True)


@pytest.mark.parametrize("spoil", [lambda one: one[None], lambda one: one.to(torch.int16)])
@pytest.mark.parametrize("op", TINY)
def test_errors_name_the_argument(op, spoil, any_device):
    needs_kernel(op, any_device)
    example = TINY[op]().to(any_device, torch.float32)
    arguments = example.inputs | example.options
    for name, value in arguments.items():
        if not torch.is_tensor(value):
            continue
        spoiled = spoil(value.detach())
        any_rank = (
            name == "input" and op in ("linear", "residual_layer_norm") and spoiled.dim() == 3
        )
        any_dtype = op.startswith("weighted") and name == "weight" and spoiled.dim() == 1
        if not (any_rank or any_dtype):
            with pytest.raises((RuntimeError, ValueError), match=name):
                getattr(ops, op)(**arguments | {name: spoiled})


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("affine_sample", {"padding_mode": "mirror"}, "padding_mode"),
        ("affine_sample", {"size": (0, 3)}, "size"),
        ("affine_pool", {"size": (1, 5, 3, 3)}, "size"),
        ("affine_pool", {"index": None}, "2 images for 3 rows.*index"),
        ("attention", {"dropout_p": 1.5}, "dropout_p"),
        ("attention", {"dropout_p": -0.1}, "dropout_p"),
        ("weighted_cross_entropy", {"age": torch.ones(4)}, "age"),
        ("gru", {"tokens": torch.full((4, 6), 5)}, r"tokens\[0, 0\] is 5"),
    ],
)
@pytest.mark.parametrize("any_device", ["cpu"], indirect=True)
def test_wrong_options(op, options, message, any_device):
    with pytest.raises((RuntimeError, ValueError), match=message):
        with_options(TINY[op](), **options).forward(getattr(ops, op))


@pytest.mark.parametrize("any_device", ["cpu"], indirect=True)
class TestOnce:
    def test_float16_is_refused_on_the_cpu(self, any_device):
        with pytest.raises(RuntimeError, match=r"query must be .* not float16"):
            TINY["attention"]().to("cpu", torch.float16).forward(ops.attention)

    def test_references_have_the_same_signatures(self, any_device):
        for op in [*TINY, "mean_attention"]:
            fused, plain = getattr(ops, op), getattr(ops.reference, op)
            assert inspect.signature(fused) == inspect.signature(plain)

    def test_a_device_without_kernels_runs_the_references_with_one_warning(self, any_device):
        backend._warn_once.cache_clear()
        with warnings.catch_warnings(record=True) as caught, Recorder() as recorder:
            warnings.simplefilter("always")
            for op, build in TINY.items():
                example = build()
                output = example.to("meta", torch.float32).forward(getattr(ops, op))[0]
                assert output.shape == example.forward(getattr(ops.reference, op))[0].shape
        assert recorder.calls == []
        assert sum("no kernels for meta" in str(one.message) for one in caught) == 1

    def test_the_check_passes_and_can_fail(self, any_device, monkeypatch):
        def slightly_wrong(**arguments):
            return ops.reference.attention(**arguments, scale=0.11)

        monkeypatch.setattr(ops, "attention", slightly_wrong)
        checks = check.check_ops()
        assert {one.op for one in checks} == set(TINY)
        assert all(one.passed == (one.op != "attention") for one in checks)

    def test_the_environment_chooses_the_instruction_set(self, any_device):
        slowest = backend.cpu_isas()[0]
        code = "from rsvqa_ext.ops.backend import build_info; print(build_info()['cpu_isa'])"
        environment = os.environ | {"RSVQA_CPU_ISA": slowest}
        found = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        assert found.strip() == slowest
        with pytest.raises(ValueError, match=f"RSVQA_CPU_ISA must be one of {slowest}"):
            backend.use_cpu_isa("mmx")

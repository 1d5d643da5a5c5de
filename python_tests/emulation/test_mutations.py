"""Takes one barrier or bounds check out of a copy of the kernels, and expects a test to fail."""

import re
import shutil

import pytest

from python_tests.emulation.library import KERNELS, ORDERS, compile_kernels, link, run_op_tests

pytestmark = pytest.mark.release

# For a changed header, only one of the files that use it is compiled again.
USER = {
    "groups.cuh": "locator",
    "maps.cuh": "affine_sample",
    "mixed.cuh": "cross_modal_forward",
    "reduce.cuh": "loss",
    "source.cuh": "affine_sample",
    "tile.cuh": "cross_modal_forward",
    "vector.cuh": "loss",
}
# The tests of a file, where they do not bear its name.
TESTS = {
    "attention": "attention and not cross_modal or key_length",
    "cross_modal_backward": "cross_modal",
    "cross_modal_forward": "cross_modal",
    "locator": "locat",
    "loss": "loss or entropy or target",
    "mixed": "locat",
    "pooling": "affine_pool",
    "residual_norm": "residual",
}

BARRIER = "__syncthreads();"
BARRIERS = [
    (path.name, number)
    for path in sorted(KERNELS.glob("*.cu*"))
    for number in range(path.read_text().count(BARRIER))
]
# The file, the check, and what stands in its place.
BOUNDS = [
    ("affine_sample.cu", "if (at.map >= p.grouping.questions) return;", ""),
    ("attention.cu", "valid ? given : 0", "given"),
    ("attention.cu", " && output.row < p.queries", ""),
    ("attention.cu", "weights.row < p.queries ?", "true ?"),
    ("cross_modal_backward.cu", "if (image < 0) return;", ""),
    ("cross_modal_backward.cu", "if (sum.row >= p.locations) return;", ""),
    ("cross_modal_forward.cu", " && mine.row < p.locations", ""),
    ("groups.cu", "if (image > grouping.images) return;", ""),
    ("groups.cuh", "within(image, grouping.images) ? image : -1", "image"),
    ("locator.cu", "if (slice >= grad_weight.slices) return;", ""),
    ("loss.cu", "if (!within(target, columns)) return NAN;", ""),
    ("loss.cu", "if (row.number >= p.rows) return;", ""),
    ("maps.cuh", "if (inside(i)) first[", "first["),
    ("mixed.cu", " || row.channels == 0", ""),
    ("mixed.cuh", "if (row >= locations) return {};", ""),
    ("pooling.cu", "live && lane == 0) grad_maps", "lane == 0) grad_maps"),
    ("residual_norm.cu", "row < p.rows ? p.columns : 0", "p.columns"),
    ("source.cuh", " && across.index[dx] >= 0", ""),
    ("tile.cuh", "row < rows ? columns : 0", "columns"),
    ("tile.cuh", "if (strip.row < rows) ", ""),
    ("vector.cuh", "column >= 0 && ", ""),
    ("vector.cuh", "column + N <= columns &&", ""),
    ("vector.cuh", "% alignof(Vector<T, N>)", "% 1"),
    ("vector.cuh", "if (inside(i)) row[", "row["),
]
SYMPTOM = r"ERROR: AddressSanitizer: [\w-]+|runtime error: .*|emulated block .*|FAILED .*"


@pytest.fixture
def symptom(objects, tmp_path):
    """What the tests say once the `number`-th `old` in `file` has become `new`, if anything."""

    def find(file, old, new, number=0):
        for folder in ["common", "cuda"]:
            shutil.copytree(KERNELS.parent / folder, tmp_path / folder)
        text = (KERNELS / file).read_text()
        at = list(re.finditer(re.escape(old), text))[number]
        (tmp_path / "cuda" / file).write_text(text[: at.start()] + new + text[at.end() :])

        name = USER.get(file, file.removesuffix(".cu"))
        changed = compile_kernels(tmp_path / f"cuda/{name}.cu", tmp_path, "-w")
        # The linker keeps the first copy of an inline function.
        others = [path for stem, path in objects.items() if stem != name]
        library = link([changed, *others], tmp_path / "kernels.so", "-shared")
        for order in ORDERS:
            run = run_op_tests(library, order, "-x", "-k", TESTS.get(name, name))
            if run.returncode:
                found = re.search(SYMPTOM, run.stdout)
                assert found, run.stdout
                print(order, found[0])
                return found[0]
        return None

    return find


def test_an_unchanged_copy_passes(symptom):
    assert symptom("groups.cu", BARRIER, BARRIER) is None


@pytest.mark.parametrize(("file", "number"), BARRIERS)
def test_without_a_barrier(symptom, file, number):
    assert symptom(file, BARRIER, "", number)


@pytest.mark.parametrize(("file", "check", "instead"), BOUNDS)
def test_without_a_bounds_check(symptom, file, check, instead):
    assert symptom(file, check, instead)

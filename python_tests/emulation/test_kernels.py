"""The op tests, on the CUDA kernels' own source."""

from concurrent.futures import ThreadPoolExecutor

from python_tests.emulation.library import KERNELS, ORDERS, compile_all, link, run_op_tests


def test_the_op_tests_pass_in_both_warp_orders(objects, tmp_path):
    library = link(objects.values(), tmp_path / "kernels.so", "-shared")
    with ThreadPoolExecutor() as pool:
        for run in pool.map(lambda order: run_op_tests(library, order), ORDERS):
            assert run.returncode == 0, run.stdout


def test_bfloat16_products_without_tensor_cores_as_on_sm_75(objects, tmp_path):
    sources = [path for path in KERNELS.glob("*.cu") if path.stem.startswith(("att", "cross"))]
    turing = {path.stem: path for path in compile_all(sources, tmp_path, "-D__CUDA_ARCH__=750")}
    library = link((objects | turing).values(), tmp_path / "kernels.so", "-shared")
    run = run_op_tests(library, "ascending", "-k", "bfloat16 and (attention or cross_modal)")
    assert run.returncode == 0, run.stdout

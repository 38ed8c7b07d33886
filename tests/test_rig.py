"""Every kernel compiles for a GPU; and each check of the rig fails on a planted fault."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuspectral.backends import get_backend, to_host
from gpuspectral.backends.cuda import launch, search
from gpuspectral.backends.cuda.launch import options, sources
from tests.rig.kernels import HostKernel, KernelError, local_memory

NARROW, WIDE = options("float", "int"), options("double", "int64")
KERNELS = files("gpuspectral.backends.cuda") / "kernels"

PLANTED = (
    (KERNELS / "common.cuh").read_text()
    + """
KERNEL reads_past_the_end(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x + 1]; }
KERNEL writes_its_input(const float* x, float* y) { ((float*)x)[threadIdx.x] = y[0]; }
KERNEL leaves_before_a_shuffle(const float* x, float* y) {
  if (threadIdx.x != 5) y[threadIdx.x] = Team(WARP).sum(x[threadIdx.x]);
}
KERNEL leaves_before_a_barrier(const float* x, float* y) {
  if (threadIdx.x < 64) __syncthreads();
}
KERNEL lacks_a_barrier(const float* x, float* y) {
  __shared__ float tile[BLOCK];
  tile[threadIdx.x] = x[threadIdx.x];
  y[threadIdx.x] = tile[BLOCK - 1 - threadIdx.x];
}
"""
)


@pytest.fixture
def nvrtc():
    bindings = pytest.importorskip("cuda.bindings.nvrtc")
    try:
        bindings.nvrtcVersion()
    except RuntimeError as error:
        pytest.skip(f"NVRTC is not installed: {error}")


@pytest.fixture
def xp(standin):
    return get_backend("cuda").xp


@pytest.mark.parametrize("file", sorted(sources()))
def test_kernels_compile_without_spills(nvrtc, file):
    source = sources()[file]
    mixed = [options("float", "int64"), options("double", "int")] if file == "sums.cu" else []
    for flags in NARROW, WIDE, *mixed:
        assert [local_memory(source, flags, gpu) for gpu in ("sm_80", "sm_90")] == [0, 0]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_each_file_compiles_alone_with_nvcc(tmp_path):
    def build(file):
        command = ["nvcc", "-arch=sm_90", "-cubin", "-o", tmp_path / file, KERNELS / file]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stderr

    with ThreadPoolExecutor() as pool:
        assert set(pool.map(build, sources())) == {(0, "")}


def test_python_and_the_kernels_share_their_constants():
    constants = dict(re.findall(r"constexpr int (\w+) = (\d+);", sources()["search.cu"]))
    expected = {"BLOCK": launch.BLOCK, "WARP": launch.WARP, "STRIP": search.STRIP}
    assert {name: int(constants[name]) for name in expected} == expected


def test_the_compile_check_catches_a_missing_name_and_local_memory(nvrtc):
    with pytest.raises(KernelError, match="FLT_MAX"):
        local_memory(PLANTED + "KERNEL f(float* y) { *y = FLT_MAX; }", NARROW, "sm_90")
    hoarder = """KERNEL f(int* y) {
      int kept[400];
      for (int i = 0; i < 400; ++i) kept[y[i]] = i;
      *y = kept[*y];
    }"""
    assert local_memory(PLANTED + hoarder, NARROW, "sm_90") > 0


def run_planted(name, x=None):
    x = np.arange(256, dtype=np.float32) if x is None else x
    y = np.zeros(256, np.float32)
    HostKernel(PLANTED, NARROW, name)(1, 256, (x, y))
    return y


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("reads_past_the_end", "outside"),
        ("writes_its_input", "outside"),
        ("leaves_before_a_shuffle", "never come"),
        ("leaves_before_a_barrier", "never come"),
    ],
)
def test_the_host_run_catches(standin, name, fault):
    with pytest.raises(KernelError, match=fault):
        run_planted(name)


def test_the_host_run_catches_wrong_arguments(standin):
    for x in np.zeros(256), np.zeros(512, np.float32)[::2], np.float32(0):
        with pytest.raises(KernelError, match="argument 0"):
            run_planted("lacks_a_barrier", x)


def test_the_order_of_threads_shows_a_missing_barrier(standin, monkeypatch):
    forward = run_planted("lacks_a_barrier")
    monkeypatch.setattr(HostKernel, "reverse", True)
    assert not np.array_equal(forward, run_planted("lacks_a_barrier"), equal_nan=True)


@pytest.mark.every_kernel
def test_our_kernels_give_the_same_bits_in_either_order(standin, monkeypatch):
    backend, rng = get_backend("cuda"), np.random.default_rng(0)
    xp, n = backend.xp, 600
    points = backend.asarray(rng.integers(3, size=(n, 20)), np.float32)
    keys = backend.asarray(rng.integers(2, size=n), np.int32)
    starts = backend.asarray([0, 100, n])

    def everything():
        ids, squares = backend.search_cells(points, points, starts, points[:2], keys[:, None], 3)
        lists = backend.csr(squares.ravel(), ids.ravel(), 3 * xp.arange(n + 1), (n, n))
        graph = backend.add_transpose(lists)
        return [
            *backend.pair_distances(points, points, ids),
            *backend.nearest_centre(points, points[None, :20]),
            *backend.strongest_neighbor(graph, xp.ones(n)),
            backend.segment_sum(points / 7, keys, 2),
            backend.multiply(graph, points / 7),
            backend.components(graph),
        ]

    forward = everything()
    monkeypatch.setattr(HostKernel, "reverse", True)
    for first, second in zip(forward, everything(), strict=True):
        assert_array_equal(to_host(first), to_host(second))


@pytest.mark.parametrize(
    "fault",
    [
        "np.asarray(x)",
        "np.from_dlpack(x)",
        "x + np.ones(4)",
        "np.ones(4) * x",
        "xp.where(x > 0, [1, 2, 3, 4], x)",
        "xp.concatenate([x, np.ones(4)])",
        "xp.insert(x, 0, 1)",
        "xp.lexsort((x, x))",
        "x.sum(where=x > 0)",
        "xp.argsort(x, stable=True)",
        "xp.zeros(ids.max())",
        "x[: ids.max()]",
        "x[ids + 4]",
        "x[ids] = x",
        "x[:] = np.ones(4)",
        "xp.bincount(ids, x)",
        "xp.add.at(x, ids, 1)",
        "xp.maximum.accumulate(x)",
        "sparse.csr_matrix(xp.eye(4, dtype=int))",
        "sparse.csr_matrix(xp.eye(4)) @ np.ones(4)",
        "sparse.csr_matrix(xp.eye(4)).check_format()",
    ],
)
def test_the_stand_in_refuses_what_numpy_allows(xp, fault):
    import scipy.sparse

    def run(xp, sparse):
        x, ids = xp.arange(8.0)[:4], xp.asarray([0, 0, 1, 2])
        exec(fault, {"np": np, "xp": xp, "sparse": sparse, "x": x, "ids": ids})

    if "+ 4" not in fault:
        run(np, scipy.sparse)
    with pytest.raises((TypeError, ValueError, AttributeError, IndexError, RuntimeError)):
        run(xp, get_backend("cuda").sparse)


def test_the_stand_in_counts_and_poisons(xp, standin):
    x = xp.arange(10.0)
    before = standin.copy()
    total = (x[2:] * 2).sum()
    assert standin - before == {"launches": 2, "operations": 16, "bytes": 200}
    assert float(total) == 88 and len(x[x > 6]) == 3
    assert standin["syncs"] - before["syncs"] == 2
    assert np.isnan(xp.empty(3).get()).all() and xp.empty(3, np.int32).get().min() > 2**30


@pytest.mark.parametrize("part", ["device", "runtime", "cublas"])
def test_the_stand_in_invents_no_names(standin, part):
    from tests.rig import arrays

    try:
        real = getattr(arrays.real.cuda, part)
    except ImportError:
        pytest.skip("cuBLAS is not installed")
    names = {name for name in dir(getattr(arrays.cupy.cuda, part)) if not name.startswith("_")}
    assert names and names <= set(dir(real))

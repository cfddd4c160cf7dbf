"""The behaviour of numba, llvmlite and PyTensor that `native` relies on, one test for each."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt

from pymc_nonempirical.native import caching, calls, checks, lapack, linking, segments
from pymc_nonempirical.native.abi import OUT_OF_RANGE
from pymc_nonempirical.native.streams import reseed, reseedable_generator


def test_a_cfunc_takes_arrays_as_the_structs_that_numba_passes():
    address = numba.cfunc(numba.float64(calls.VECTOR, numba.float64))(lambda x, y: x[1] + y)
    caller = numba.njit(lambda address, x: calls.call(address, (x, 0.5)))
    assert caller(address.address, np.array([1.0, 2.0])) == 2.5


def test_an_array_without_its_meminfo_is_still_an_array():
    write = numba.njit(lambda x: calls.borrowed((x, x))[0].fill(3.0))
    write(values := np.zeros(2))
    assert values.tolist() == [3, 3]


def test_the_linker_finds_a_symbol_added_at_run_time():
    twice = numba.cfunc("float64(float64)")(lambda x: 2 * x)
    linked = linking.external_address("twice", twice.address)
    assert numba.njit(lambda x: calls.call(linked(), (x,)))(2.0) == 4


def test_sfc64_keeps_four_words_and_a_buffer_at_its_state_address():
    rng, state = reseedable_generator()
    rng.integers(10, dtype=np.uint32)
    words = np.array([1, 2, 3, 4], np.uint64)
    reseed(state, words)
    bits = np.random.SFC64()
    bits.state = bits.state | {"state": {"state": words}}
    draw = lambda generator: generator.integers(2**31, size=5, dtype=np.uint32).tolist()
    assert draw(rng) == draw(np.random.Generator(bits))


def test_numba_exposes_lapack_for_real_eigenvalues():
    parts = numba.njit(lambda matrix: lapack.eigenvalue_parts(matrix))
    real, imaginary = parts(np.array([[1.0, -2], [2, 1]]))
    np.testing.assert_allclose([real, imaginary], [[1, 1], [2, -2]])


def test_a_rewritten_graph_has_one_key_whatever_its_data():
    x = pt.tensor(shape=(2,))
    first, second = (segments.Segment([x], [pt.exp(x) @ np.array([1.5, k])]) for k in (2.0, 3.0))
    assert first.key == second.key is not None
    assert second.for_python()(np.zeros(2), *second.constants) == (4.5,)


def test_a_fault_stays_on_its_own_thread():
    index = pt.lvector()
    check = pytensor.function([index], checks.WithinRange(7)(index, 3), mode="NUMBA")
    assert check([1, 3]).tolist() == [0, 0]
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(checks.take_fault).result()
    assert (checks.take_fault(), checks.last_fault()) == (OUT_OF_RANGE, (7, 3, 3))
    assert not checks.take_fault()


SCRIPT = """
from pymc_nonempirical.native.outer import outer
print(outer(), sum(outer.stats.cache_hits.values()))
"""


def test_kernels_are_cached_outside_the_package_until_one_that_they_call_is_edited(tmp_path):
    native = tmp_path / "pymc_nonempirical" / "native"
    native.mkdir(parents=True)
    for name in ("caching", "jit"):
        shutil.copy(caching.PACKAGE / "native" / f"{name}.py", native)
    for folder in (native, native.parent):
        (folder / "__init__.py").touch()
    header = "from pymc_nonempirical.native.jit import kernel\n"
    (native / "outer.py").write_text(
        f"{header}from pymc_nonempirical.native.inner import inner\n"
        "@kernel\ndef outer():\n    return inner()\n"
    )
    flags = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'cache'}"}
    options = {"cwd": tmp_path, "env": os.environ | flags, "capture_output": True, "text": True}

    def run(value):
        (native / "inner.py").write_text(f"{header}@kernel\ndef inner():\n    return {value}\n")
        return subprocess.run([sys.executable, "-B", "-c", SCRIPT], **options).stdout.split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
    assert not list(native.rglob("*.nbi"))


def test_a_rewritten_graph_is_found_again_only_for_the_same_graph(monkeypatch):
    def segment(axis, factor):
        segments._segment_of.cache_clear()
        x = pt.matrix(shape=(2, 2))
        return segments.segment_for([x], [(x * np.array([1.0, factor])).sum(axis)])

    def value(found):
        return found.for_python()(np.array([[1.0, 2], [3, 4]]), *found.constants)[0].tolist()

    assert [value(segment(*case)) for case in [(0, 2), (1, 2), (0, 3)]] == [
        [4, 12],
        [5, 11],
        [4, 18],
    ]
    monkeypatch.setattr(segments.Segment, "__init__", None)
    assert value(segment(1, 2)) == [5, 11]

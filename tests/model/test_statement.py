import operator

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.compile.mode import Mode
from pytensor.xtensor import as_xtensor

from pymc_nonempirical.model.statement import Grader, as_tensor_statement

x = pt.dvector("x")
POINTS = np.array([-2.0, -1, -0.5, 0, 0.5, 1, 2, np.inf, -np.inf])


def grade(statement, values, **options):
    function = pytensor.function([x], Grader(**options)(statement), mode=Mode("py", None))
    with np.errstate(invalid="ignore"):
        return function(np.asarray(values, float))


comparisons = st.builds(
    lambda compare, bound: lambda value: compare(value, bound),
    st.sampled_from([operator.lt, operator.le, operator.gt, operator.ge]),
    st.sampled_from([-1.0, 0.0, 1.0]),
)
statements = st.recursive(
    comparisons,
    lambda parts: (
        st.builds(lambda f: lambda v: ~f(v), parts)
        | st.builds(lambda f: lambda v: f(v)[::-1], parts)
        | st.builds(lambda f, g: lambda v: f(v).any() & g(v), parts, parts)
        | st.builds(lambda f, g: lambda v: f(v).all() | g(v), parts, parts)
        | st.builds(
            lambda join, f, g: lambda v: join(f(v), g(v)),
            st.sampled_from([operator.and_, operator.or_, operator.xor]),
            parts,
            parts,
        )
    ),
    max_leaves=5,
)


@given(statements)
def test_the_discrepancy_is_zero_exactly_where_numpy_says_true(statement):
    discrepancy = grade(statement(x), POINTS)
    assert ((discrepancy == 0) == statement(POINTS)).all()
    assert (discrepancy >= 0).all()


@given(statements)
def test_nan_never_holds(statement):
    assert not (grade(statement(x), [np.nan, np.nan]) <= 0).any()


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (x >= 5, [5, 2]),
        (~(x < 5), [5, 2]),
        (pt.and_(x >= 1, x <= 2), [1, 1]),
        ((x <= -4) | (x >= 5), [4, 2]),
        ((x >= 5).all(), 7),
        ((x >= 5).any(), 2),
        (~(x < 5).all(), 2),
        (pt.all([x[0] >= 5, x[1] <= 1]), 7),
        (pt.concatenate([x >= 5, x <= 1]), [5, 2, 0, 2]),
        (pt.switch(x > 1, x >= 5, x <= -4), [4, 2]),
        (pt.eq(x.astype(int), 5), [5, 2]),
        (pt.eq(x, 3), [1, 0]),
        (~pt.eq(x, 3), [0, 1]),
        (pt.isnan(x), [1, 1]),
        (as_tensor_statement(~(as_xtensor(x, dims=["a"]) < 5).all("a")), 2),
    ],
)
def test_statements_are_graded(statement, expected):
    assert grade(statement, [0, 3]) == pytest.approx(expected)


def test_equality_misses_a_strict_inequality_by_a_little():
    assert 0 < grade(x > 3, [3])[0] < 1e-100


def test_the_signed_grade_is_the_distance_to_the_nearest_limit():
    assert grade((x >= 1) & (x <= 5), [0, 2, 4.5], signed=True) == pytest.approx([1, -1, -0.5])

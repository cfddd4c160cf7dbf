"""The coefficients of the two methods, both of order 5 with an error estimate of order 4.

The explicit one is that of Dormand and Prince (1980), and the implicit one is the Rosenbrock
method Rodas5P (Steinebach 2023). Stage i of a step of length h is, in turn,

    k_i = h f(t + c_i h, y + sum_j a_ij k_j)
    (I / (gamma h) - J) k_i = f(t + c_i h, y + sum_j a_ij k_j) + sum_j C_ij k_j / h + d_i h df/dt

Every array here has the method as its first axis.
"""

import numpy as np
from scipy.integrate import RK45

EXPLICIT, IMPLICIT = 0, 1
MOST_STAGES, DEGREE = 8, 4
GAMMA = 0.21193756319429014


def _triangle(rows: list) -> np.ndarray:
    matrix = np.zeros((MOST_STAGES, MOST_STAGES))
    for i, row in enumerate(rows, start=1):
        matrix[i, : len(row)] = row
    return matrix


# fmt: off
_LAST = [-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
         0.030198172008377946]
_A = _triangle([
    [3.0],
    [2.849394379747939, 0.45842242204463923],
    [-6.954028509809101, 2.489845061869568, -10.358996098473584],
    [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
    _LAST, [*_LAST, 1], [*_LAST, 1, 1],
])
_C = _triangle([
    [-14.155112264123755],
    [-17.97296035885952, -2.859693295451294],
    [147.12150275711716, -1.41221402718213, 71.68940251302358],
    [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
    [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471],
    [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662],
    [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627],
])
# Within a step, y moves by x (B + (1 - x) (H0 + x H1 + x^2 H2)) . k at the share x.
_B = np.array([*_LAST, 1, 1, 1])
_H = np.array([
    [25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493],
    [-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372],
    [11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722],
])
NODES = np.array([
    [*RK45.C, 1, 1],
    [0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1],
])
#: The d_i of the implicit method.
DRIFTS = np.array([GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734,
                   2.325825639765069, 0, 0, 0])
# fmt: on

STAGES = np.array([7, 8])
#: By stage, the coefficients of x, ..., x^4 in its weight at the share x of the step.
INTERPOLANTS = np.array(
    [[*RK45.P, np.zeros(DEGREE)], np.transpose([_B + _H[0], *np.diff(_H, axis=0), -_H[2]])]
).copy()

#: The a_ij and the C_ij, by row.
GATHER = np.array([[_triangle([*RK45.A[1:], RK45.B]), 0 * _C], [_A, _C]])

#: By stage, the weights of the drift and of the earlier stages in the implicit method's system.
COUPLINGS = np.column_stack([DRIFTS, _C])
#: The weights of the stages in an implicit step's result, and by method in a step's error.
RESULT = _B
ERRORS = np.array([[*RK45.E, 0], np.eye(MOST_STAGES)[-1]])
#: `INTERPOLANTS` by power.
POWERS = INTERPOLANTS.mT.copy()

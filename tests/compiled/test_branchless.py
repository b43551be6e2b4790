import itertools
import math

import numba

from tf_gym.compiled.branchless import EXTREMES

least, most = EXTREMES["min"], EXTREMES["max"]


def test_our_min_and_max_choose_as_pythons_do():
    ours = numba.njit(lambda a, b, n: (least(a, b), most(a, b), least(a, n, b), most(n, 1) / 2))
    values = [-math.inf, -1.5, -0.0, 0.0, 2.0, math.nan]
    for a, b, n in itertools.product(values, values, (-3, 4)):
        theirs = min(a, b), max(a, b), float(min(a, n, b)), max(n, 1) / 2
        assert repr(ours(a, b, n)) == repr(theirs)

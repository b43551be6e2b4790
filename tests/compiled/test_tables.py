import numba
import numpy as np

from tf_gym.compiled.tables import in_kernels
from tf_gym.support.records import Int32, Table, Tables


class Wide:
    @in_kernels
    class Buffer(Tables):
        values: Table[float]


class Narrow:
    @in_kernels
    class Buffer(Tables):
        values: Table[Int32]


def test_two_kinds_of_buffer_may_share_a_name():
    def second_of(kind):
        return numba.njit(lambda buffer: kind(buffer).values[1])

    for kind in Wide.Buffer, Narrow.Buffer:
        assert second_of(kind)(kind.allocate(values=np.array([3, 7]))) == 7

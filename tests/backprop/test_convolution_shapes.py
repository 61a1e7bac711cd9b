"""What a convolution or a pool says about rows that it can't take."""

import pytest

from bpexp import InputError, Network
from bpexp.layers import Conv, Dense, MaxPool


@pytest.mark.parametrize(
    ("layers", "inputs", "cause"),
    [
        ([Conv(4, 3)], 64, "needs rows of shape"),
        ([Dense(9), Conv(4, 3)], (1, 8, 8), "no Dense before it"),
        ([Conv(4, 5)], (1, 8, 4), "a window of 5 doesn't fit in 8 × 4"),
        ([Conv(4, 3, stride=2), MaxPool(4)], (1, 8), "a window of 4 doesn't fit in 3"),
    ],
)
def test_the_error_names_the_cause_and_the_key(layers, inputs, cause):
    with pytest.raises(InputError, match=r"data\.shape") as error:
        Network.from_layers([*layers, Dense(2)], inputs)
    assert cause in str(error.value)


def test_padding_lets_a_kernel_be_larger_than_its_input():
    net = Network.from_layers([Conv(4, 5, padding=1), Dense(2)], (3, 3, 4))
    assert [tuple(W.shape) for W in net.weights] == [(4, 3 * 25), (2, 4 * 1 * 2)]

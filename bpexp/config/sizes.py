"""How large a config's network is on a data set."""

from itertools import pairwise

from bpexp.config.run_config import RunConfig
from bpexp.data.info import DatasetInfo


def layer_sizes(config: RunConfig, info: DatasetInfo) -> tuple[int, ...]:
    return (len(info.features), *config.hidden, info.outputs)


def weight_count(sizes: tuple[int, ...]) -> int:
    return sum((inputs + 1) * units for inputs, units in pairwise(sizes))

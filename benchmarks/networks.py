"""Many different networks in one process, as in a random search: python -m benchmarks.networks [COUNT]"""

import random
import sys
import time
import warnings

import numpy as np
import psutil

from bpexp.sklearn import MLPClassifier


def main(count: int) -> None:
    warnings.simplefilter("ignore")  # one epoch doesn't converge
    choose = random.Random(0)
    x = np.random.default_rng(0).random((60, 10))
    y = np.arange(60) % 3
    process = psutil.Process()
    print("| networks | CPU seconds | memory, MB | memory mappings |\n|---|---|---|---|")
    for done in range(1, count + 1):
        sizes = [choose.randint(8, 128) for _ in range(4)]
        MLPClassifier(sizes, max_iter=1, batch_size=choose.randint(8, 60)).fit(x, y)
        if done % max(count // 10, 1) == 0:
            megabytes = process.memory_info().rss / 1e6
            mappings = len(process.memory_maps(grouped=False))
            print(f"| {done:,} | {time.process_time():.0f} | {megabytes:.0f} | {mappings} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)

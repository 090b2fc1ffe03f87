"""The caller's time for submitting the workload llama70b from Python. It needs railio and NumPy."""

import statistics
import sys
import time

import numpy as np
import railio
from workloads import BY_NAME

WORKLOAD = BY_NAME["llama70b"]
REGIONS, PAGES, PAGE_BYTES = WORKLOAD.regions, WORKLOAD.pages, WORKLOAD.piece
POOL_PAGES = PAGES * 3 // 2
TARGET_US = 100


def main() -> int:
    rng = np.random.default_rng(0)
    with railio.IOEngine("prefill") as prefill, railio.IOEngine("decode") as decode:
        pools = np.ones((2, REGIONS, POOL_PAGES * PAGE_BYTES), np.uint8)
        owned = [decode.register(pool, f"kv.{i}") for i, pool in enumerate(pools[1])]
        remote = prefill.connect(decode.endpoint).regions()
        session = prefill.session(
            [prefill.register(pool) for pool in pools[0]],
            [remote[f"kv.{i}"] for i in range(len(owned))],
        )

        def submit_us(as_list: bool) -> float:
            arrays = [rng.permutation(POOL_PAGES)[:PAGES] for _ in range(2)]
            used, free = [array.tolist() for array in arrays] if as_list else arrays
            start = time.perf_counter()
            transfer = session.write_pages(
                railio.Pages(used, PAGE_BYTES), railio.Pages(free, PAGE_BYTES), PAGE_BYTES
            )
            spent = time.perf_counter() - start
            transfer.wait()
            return spent * 1e6

        worst = 0.0
        for kind in ("arrays", "lists"):
            times = [submit_us(kind == "lists") for _ in range(101)]
            median, slow = statistics.median(times), statistics.quantiles(times, n=10)[-1]
            print(f"{kind}: median {median:.0f} us, 90th percentile {slow:.0f} us")
            worst = max(worst, median)
    return 0 if worst < TARGET_US else 1


if __name__ == "__main__":
    sys.exit(main())

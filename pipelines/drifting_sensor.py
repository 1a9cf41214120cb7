"""Monitor a simulated gas sensor whose laboratory readings arrive late, and whose gain jumps half way.

Give a port as the first argument to watch it in a browser, at a pace that a person can follow.
"""

import sys
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

import streamreg as sr

READINGS, JUMP, DELAY = 30_000, 15_000, 200


def records(pause: float) -> Iterator[dict]:
    random, laboratory = np.random.default_rng(0), deque()
    for k in range(READINGS):
        ppm, celsius = random.gamma(9, 50), random.normal(20, 5)
        gain = 0.004 if k < JUMP else 0.003
        yield {"sample": k, "volts": gain * ppm + 0.01 * celsius + random.normal(0, 0.02), "celsius": celsius}
        laboratory.append({"sample": k, "ppm": ppm})
        if len(laboratory) > DELAY:
            yield laboratory.popleft()
        if pause:
            time.sleep(pause)


def main(port: str | None) -> None:
    feed = records(0.002 if port else 0)
    reports = sr.watch(feed, target="ppm", id="sample", half_life=1000, serve=port)
    for report in reports:
        for alert in report["alerts"]:
            term, before, after = alert["weights"][0].values()
            print(f"drift at row {alert['row']:,}: {term} went from {before:.0f} to {after:.0f}")
    run = reports.run
    print(f"{run.rows['used']:,} rows learned; {run.rows['skipped']['waiting for its label']} still wait")
    print(f"ppm per volt now: {run.reference.coef['volts']:.0f} (the truth is {1 / 0.003:.0f})")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)

"""Calibrate 100 simulated sensors from one feed, each with its own model, and name the one whose gain jumps."""

from collections.abc import Iterator

import numpy as np

import streamreg as sr


def records() -> Iterator[dict]:
    random = np.random.default_rng(0)
    gains, zeros = random.uniform(0.003, 0.005, 100), random.normal(0, 0.2, 100)
    for minute in range(800):
        gains[42] *= 0.8 if minute == 500 else 1
        for k, ppm in enumerate(random.gamma(9, 50, 100)):
            yield {"sensor": f"s{k}", "volts": zeros[k] + gains[k] * ppm + random.normal(0, 0.02), "ppm": ppm}


def main() -> None:
    reports = sr.watch(records(), target="ppm", by="sensor")
    for alert in (alert for report in reports for alert in report["alerts"]):
        print(alert["group"], "drifted: {term} went from {before:.0f} to {after:.0f}".format(**alert["weights"][0]))
    online = reports.run.summary()["online"]
    print(f"rolling MSE {online['rolling']:.1f}; the worst sensor is {online['worst_groups'][0]['group']}")


if __name__ == "__main__":
    main()

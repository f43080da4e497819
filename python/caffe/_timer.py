"""Caffe's stopwatch."""

import time


class Timer:
    """Wall time. A pass returns only once the device has finished it."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._ms = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = time.perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            self._ms = 1e3 * (time.perf_counter() - self._started)
            self._started = None

    @property
    def ms(self) -> float:
        """The length of the last run. Reading it stops the timer."""
        self.stop()
        return self._ms

"""Timers. They read processor time, which other jobs disturb least, unless they are given another clock."""

from collections.abc import Callable
from time import process_time

Clock = Callable[[], float]


def timed[T](work: Callable[[], T], clock: Clock = process_time) -> tuple[T, float]:
    """The result, and the seconds that it took."""
    start = clock()
    return work(), clock() - start


def least_seconds(
    work: Callable[[], object], repeats: int = 3, duration: float = 0, clock: Clock = process_time
) -> float:
    """The least disturbed of at least `repeats` calls, which take at least `duration` seconds in all."""
    times: list[float] = []
    while len(times) < repeats or sum(times) < duration:
        times.append(timed(work, clock)[1])
    return min(times)

"""Times contenders in turn, so that a busy or throttled machine slows all of them alike."""

import statistics
import time
from collections.abc import Callable
from itertools import accumulate
from typing import Any, ClassVar

import torch

from rsvqa_ext import _C

OURS = "rsvqa-ext"
Work = Callable[[], object]


class Race:
    """Adds the other contenders, and what the figures mean, to a pytest-benchmark record."""

    lines: ClassVar[list[str]] = []

    def __init__(self, benchmark: Any, device: str) -> None:
        self.benchmark, self.device = benchmark, device

    def __call__(
        self,
        ours: Work,
        stock: dict[str, Work],
        *,
        others: dict[str, Work] | None = None,
        seconds: float = 1.0,
        fewest_rounds: int = 7,
        memory: bool = True,
        **facts: Any,
    ) -> None:
        """Runs for about `seconds`. `others` are timed alongside, and are not competitors."""
        contenders = stock | (others or {}) | {OURS: ours}
        times: dict[str, list[float]] = {name: [] for name in contenders}
        first = {name: self.time(work) for name, work in contenders.items()}
        if sum(first.values()) < 5:
            first = {name: self.time(work) for name, work in contenders.items()}

        def warm(name: str) -> None:
            if first[name] < 0.02:  # quick work would otherwise pay for the last one's caches
                self.time(contenders[name])

        def all_but_ours() -> None:
            for name in [*contenders][:-1]:
                warm(name)
                times[name].append(self.time(contenders[name]))
            warm(OURS)

        rounds = max(fewest_rounds, min(300, int(seconds / sum(first.values()))))
        self.benchmark.pedantic(
            lambda: times[OURS].append(self.time(ours)), setup=all_but_ours, rounds=rounds
        )
        found = {name: _summary(samples) for name, samples in times.items()}
        for name in [*stock, OURS] if memory else []:
            found[name]["peak_bytes"] = self.peak_memory(contenders[name])
        self.benchmark.extra_info.update(facts, device=self.device, stock=[*stock], times=found)

        line = f"{self.benchmark.name:<84}{1e3 * found[OURS]['median']:>10.3f} ms"
        if stock:
            fastest = min(stock, key=lambda name: found[name]["median"])
            line += f"{found[fastest]['median'] / found[OURS]['median']:>7.2f}× {fastest}"
        self.lines.append(line)

    def time(self, work: Work) -> float:
        start = time.perf_counter()
        work()
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def peak_memory(self, work: Work) -> int:
        """The most bytes held beyond those at the start, with our kernels' own working memory."""
        if self.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            work()
            return torch.cuda.max_memory_allocated() - before
        _C.scratch_peak()
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            work()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        changes = (event.nbytes() for event in events if event.name() == "[memory]")
        return max(accumulate(changes, initial=0)) + _C.scratch_peak()


def _summary(samples: list[float]) -> dict[str, float]:
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return {"median": median, "spread": high - low}

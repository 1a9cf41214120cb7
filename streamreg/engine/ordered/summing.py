"""The reference's share of `fit`. It does not need the learner's results, so it runs beside the learner."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from streamreg.core.block import Block, Layout
from streamreg.core.errors import OutOfReach
from streamreg.engine.state import State
from streamreg.exact.accumulator import Accumulator, TooManyTerms

_WORTH_A_THREAD = 1 << 15  # cells


def _moments_of(block: Block) -> tuple[Accumulator, Layout]:
    moments = Accumulator()
    moments.add(block)
    return moments, block.layout


class BackgroundSums:
    """Blocks are added in order on one thread, or summed on several where that is most of the work."""

    def __init__(self, state: State, threads: int) -> None:
        self.state, self.threads = state, threads
        self._in_order, self._parallel = ThreadPoolExecutor(1), ThreadPoolExecutor(threads)
        self._jobs: deque[Future[tuple[Accumulator, Layout] | None]] = deque()
        self._jobs_are_parallel = False

    def close(self) -> None:
        for pool in self._in_order, self._parallel:
            pool.shutdown(cancel_futures=True)

    def add(self, block: Block) -> None:
        if self.state.reference is None:
            return
        is_large = len(block) * (block.width + 8) >= _WORTH_A_THREAD
        is_parallel = is_large and self.state.reference.sums_in_parallel(block)
        if not is_large or is_parallel != self._jobs_are_parallel:
            self.wait()
        else:
            self.wait(leave=self.threads if is_parallel else 1)
        self._jobs_are_parallel = is_parallel
        if (reference := self.state.reference) is None:  # an earlier block has just passed the limit
            return
        if is_parallel:
            self._jobs.append(self._parallel.submit(_moments_of, block))
        elif is_large:
            self._jobs.append(self._in_order.submit(reference.add, block))
        else:
            with self.within_limit():
                reference.add(block)

    def wait(self, leave: int = 0) -> None:
        """Until the reference has all the blocks that were added, but for the last `leave`."""
        with self.within_limit():
            while len(self._jobs) > leave:
                if (sums := self._jobs.popleft().result()) and self.state.reference is not None:
                    self.state.reference.join(*sums)

    @contextmanager
    def within_limit(self) -> Iterator[None]:
        """Past the limit on terms, or that of floats, the learner goes on alone."""
        try:
            yield
        except OutOfReach as error:
            self._jobs.clear()
            cause = f", and {self.state.encoder.widest()}" if isinstance(error, TooManyTerms) else ""
            self.state.drop_reference(f"There is no reference: {error}{cause}")

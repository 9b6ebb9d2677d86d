"""One call of a function for all of the tasks that are waiting for it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

# A call costs much the same for one item as for ten. When there are several, the next call is put
# off, by a multiple of the last one's time and at most, so that more of them gather.
LINGER_MULTIPLE, LINGER_SECONDS = 2, 0.06


class SharedCalls[Item, Result]:
    def __init__(self, work: Callable[[list[Item]], Sequence[Result]], executor: Executor) -> None:
        self._work, self._executor = work, executor
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._calling: asyncio.Task[None] | None = None

    async def __call__(self, item: Item) -> Result:
        result = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        if self._calling is None or self._calling.done():
            self._calling = asyncio.create_task(self._call_while_wanted())
        return await result

    async def _call_while_wanted(self) -> None:
        while self._waiting:
            (items, futures), self._waiting = zip(*self._waiting, strict=True), []
            start = time.monotonic()
            try:
                results = await asyncio.wrap_future(self._executor.submit(self._work, list(items)))
            except Exception as error:
                for future in futures:
                    if not future.cancelled():
                        future.set_exception(error)
                continue
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)
            if len(items) > 1:
                seconds = time.monotonic() - start
                await asyncio.sleep(min(LINGER_MULTIPLE * seconds, LINGER_SECONDS))

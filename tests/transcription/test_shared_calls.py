import asyncio
from concurrent.futures import ThreadPoolExecutor

from asr.transcription.shared_calls import SharedCalls


def test_waiting_tasks_share_a_call_and_outlive_a_failed_one_and_a_cancelled_mate():
    calls = []

    def inverses(numbers):
        calls.append(numbers)
        return [1 / number for number in numbers]

    async def run(shared):
        tasks = [asyncio.create_task(shared(number)) for number in (1, 2, 4)]
        await asyncio.sleep(0)
        tasks[1].cancel()
        first = await asyncio.gather(tasks[0], tasks[2])
        failed = await asyncio.gather(shared(0), return_exceptions=True)
        return first, type(failed[0]), await shared(5)

    with ThreadPoolExecutor(1) as pool:
        assert asyncio.run(run(SharedCalls(inverses, pool))) == ([1, 0.25], ZeroDivisionError, 0.2)
    assert calls == [[1, 2, 4], [0], [5]]

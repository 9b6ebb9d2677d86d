import threading

import pytest

from asr.server.batching import Batcher
from asr.transcription.jobs import Job
from asr.transcription.options import resolve_options
from asr.transcription.recognizer import Turn


@pytest.fixture
def job_of(recognizer):
    def make(source, place):
        options = resolve_options(recognizer.model, {})
        return Job(recognizer.model, source, options, exact=True, place=place, turn_seconds=5)

    return make


@pytest.fixture
def decode(recognizer, monkeypatch):
    """Queues the jobs' first turns, and gives their futures and the jobs in each batch."""
    batches, take_turns = [], recognizer.take_turns

    def noted(turns):
        batches.append([turn.job.place for turn in turns])
        return take_turns(turns)

    def run(jobs, withdrawn=()):
        batcher = Batcher(recognizer)
        futures = [batcher.submit(Turn.of(job)) for job in jobs]
        for place in withdrawn:
            futures[place].cancel()
        thread = threading.Thread(target=batcher.run)
        thread.start()
        for future in futures:
            future.cancelled() or future.exception(timeout=60)
        batcher.stop()
        thread.join()
        return futures, batches

    monkeypatch.setattr(recognizer, "take_turns", noted)
    return run


def test_waiting_requests_share_a_batch_without_those_withdrawn(decode, job_of, clips):
    _, batches = decode([job_of(clips[place], place) for place in range(4)], withdrawn=[2])
    assert batches == [[0, 1, 3]]


def test_short_and_long_requests_alternate(decode, job_of, clips, recording, monkeypatch):
    monkeypatch.setattr("asr.server.batching.POOL_SECONDS", {"cpu": 1})
    sources = [recording, recording, recording, clips[0], clips[1]]
    _, batches = decode([job_of(source, place) for place, source in enumerate(sources)])
    assert batches == [[3], [0], [4], [1], [2]]


def test_a_failing_request_leaves_its_batch_mates_whole(decode, job_of, recognizer, clips):
    def fail(*_, **__):
        raise RuntimeError("broken")

    jobs = [job_of(clips[place], place) for place in range(3)]
    jobs[1].accept = fail  # By then, the first has already taken in its text.
    (first, broken, last), _ = decode(jobs)
    assert isinstance(broken.exception(), RuntimeError)
    assert first.result().transcript.text == recognizer.transcribe(clips[0]).text
    assert last.result().transcript.text == recognizer.transcribe(clips[2]).text

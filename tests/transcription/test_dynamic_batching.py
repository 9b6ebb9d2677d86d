import threading

import numpy as np
import pytest

import asr
from asr.transcription.dynamic_batching import Batcher
from asr.transcription.jobs import Chunk, Job, UtteranceJob
from asr.transcription.options import resolve_options


@pytest.fixture(scope="module")
def recognizer(tiny_model):
    return asr.load(tiny_model, device="cpu", exact=True)


@pytest.fixture
def job_of(recognizer):
    def make(source, index):
        options = resolve_options(recognizer.model, {})
        return Job(recognizer.model, source, options, exact=True, index=index, chunk_seconds=5)

    return make


@pytest.fixture
def decode(recognizer, monkeypatch):
    """Queues the jobs' first chunks, and gives their futures and the jobs in each batch."""
    batches, decode_with_fallback = [], recognizer.decode_with_fallback

    def noted(chunks):
        batches.append([chunk.job.index for chunk in chunks])
        return decode_with_fallback(chunks)

    def run(jobs, withdrawn=()):
        batcher = Batcher(recognizer)
        futures = [
            batcher.submit(job if isinstance(job, Chunk) else job.next_chunk()) for job in jobs
        ]
        for index in withdrawn:
            futures[index].cancel()
        thread = threading.Thread(target=batcher.run)
        thread.start()
        for future in futures:
            future.cancelled() or future.exception(timeout=60)
        batcher.stop()
        thread.join()
        return futures, batches

    monkeypatch.setattr(recognizer, "decode_with_fallback", noted)
    return run


def test_waiting_requests_share_a_batch_without_those_withdrawn(decode, job_of, clips):
    _, batches = decode([job_of(clips[index], index) for index in range(4)], withdrawn=[2])
    assert batches == [[0, 1, 3]]


def test_short_and_long_requests_alternate(decode, job_of, clips, monkeypatch):
    recording = np.concatenate([np.pad(clip, (0, 16_000)) for clip in clips])
    monkeypatch.setattr("asr.transcription.dynamic_batching.POOL_SECONDS", {"cpu": 1})
    sources = [recording, recording, recording, clips[0], clips[1]]
    _, batches = decode([job_of(source, index) for index, source in enumerate(sources)])
    assert batches == [[3], [0], [4], [1], [2]]


def test_live_streams_share_a_batch_that_goes_before_files(decode, job_of, recognizer, clips):
    def utterance(index):
        chunk = job_of(clips[index], index).next_chunk()
        chunk.job = UtteranceJob(recognizer.model, chunk.job.options, None)
        chunk.job.index = index
        return chunk

    futures, batches = decode([job_of(clips[0], 0), utterance(1), utterance(2)])
    assert batches == [[1, 2], [0]]
    assert futures[2].result().transcript.text == recognizer.transcribe(clips[2]).text


def test_a_failing_request_leaves_its_batch_mates_whole(decode, job_of, recognizer, clips):
    def fail(*_, **__):
        raise RuntimeError("broken")

    jobs = [job_of(clips[index], index) for index in range(3)]
    jobs[1].accept = fail
    (first, broken, last), _ = decode(jobs)
    assert isinstance(broken.exception(), RuntimeError)
    assert first.result().transcript.text == recognizer.transcribe(clips[0]).text
    assert last.result().transcript.text == recognizer.transcribe(clips[2]).text


def test_a_batch_that_fails_is_decoded_one_request_at_a_time(decode, job_of, recognizer, clips):
    jobs, whole = (
        [job_of(clips[index], index) for index in range(3)],
        recognizer.decode_with_fallback,
    )

    def fail_with_the_second(chunks):
        whole(chunks)
        if any(chunk.job.index == 1 for chunk in chunks):
            raise RuntimeError("broken")

    recognizer.decode_with_fallback = fail_with_the_second  # The fixture puts the method back.
    (first, broken, last), batches = decode(jobs)
    assert batches == [[0, 1, 2], [0], [1], [2]]
    assert isinstance(broken.exception(), RuntimeError)
    assert first.result().transcript.text == recognizer.transcribe(clips[0]).text
    assert last.result().transcript.text == recognizer.transcribe(clips[2]).text

import tempfile
import threading
import time
from contextlib import ExitStack

import av
import numpy as np
import openai
import pytest
import soundfile

import asr
from asr.audio import SAMPLE_RATE
from asr.server.access import listen
from asr.server.running import Server
from asr.server.settings import Limits, Settings
from asr.transcription.jobs import Job
from asr.transcription.transcript import Transcript, Update


@pytest.fixture(scope="session")
def recognizer(tiny_model):
    return asr.load(tiny_model, device="cpu", exact=True)


@pytest.fixture(scope="session")
def whisper():
    return asr.load("tiny", device="cpu")


@pytest.fixture
def rewrite(monkeypatch):
    """Makes the model answer every request with these segments."""

    def answer_with(*segments):
        end = segments[-1].end
        update = Update(0, end, segments, Transcript(segments, "en", end))
        monkeypatch.setattr(Job, "accept", lambda *_: update)

    return answer_with


@pytest.fixture
def held_server(serve, recognizer, monkeypatch):
    """A server that decodes a few seconds of speech, and one more batch for each `release()`."""
    permits, decode = threading.Semaphore(1), recognizer.decode_with_fallback

    def held(chunks):
        permits.acquire(timeout=60)
        return decode(chunks)

    monkeypatch.setattr(recognizer, "decode_with_fallback", held)
    monkeypatch.setattr("asr.server.running.GRACE_SECONDS", 0.01)
    server = serve()
    server.engine.batcher.chunk_seconds = 3
    server.release = permits.release
    yield server
    permits.release(100)


@pytest.fixture(scope="session")
def recording(tmp_path_factory, clips):
    """All the samples, with a second between them."""
    path = tmp_path_factory.mktemp("audio") / "all.wav"
    pause = np.zeros(SAMPLE_RATE, np.float32)
    soundfile.write(path, np.concatenate([np.r_[clip, pause] for clip in clips]), SAMPLE_RATE)
    return path


@pytest.fixture
def uploads(tmp_path, monkeypatch):
    """The folder in which the server keeps temporary files."""
    folder = tmp_path / "uploads"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def serve(recognizer):
    """Starts a server on a free port, with the official client as its `client`."""
    with ExitStack() as running:

        def start(model=recognizer, api_key=None, options=(), **limits):
            settings = Settings("mine", api_key, Limits(**limits), dict(options))
            server = Server(model, settings, listen("127.0.0.1", 0, api_key))
            thread = threading.Thread(target=server.run)
            thread.start()
            running.callback(thread.join)
            running.callback(server.stop)
            client = openai.OpenAI(
                base_url=f"{server.url}/v1", api_key=api_key or "unused", max_retries=0, timeout=120
            )
            server.client = running.enter_context(client)
            return server

        yield start


@pytest.fixture(scope="session")
def eventually():
    def wait_until(condition):
        for _ in range(6000):
            if condition():
                return
            time.sleep(0.01)
        pytest.fail("the condition never held")

    return wait_until


@pytest.fixture(scope="session")
def call(tmp_path_factory, clips):
    """A speaker on each channel. The second begins before the first has finished."""
    path = tmp_path_factory.mktemp("audio") / "call.wav"
    start = len(clips[0]) * 3 // 4
    channels = np.zeros((start + len(clips[0]) + len(clips[1]), 2), np.float32)
    channels[: len(clips[0]), 0], channels[start : start + len(clips[1]), 1] = clips[:2]
    soundfile.write(path, channels, SAMPLE_RATE)
    return path


@pytest.fixture(scope="session")
def two_tracks(tmp_path_factory, clips):
    """The first two samples, as an English track and a German one that is the default."""
    path = tmp_path_factory.mktemp("audio") / "film.mkv"
    with av.open(path, "w") as output:
        streams = [
            output.add_stream("pcm_s16le", rate=SAMPLE_RATE, layout="mono") for _ in range(2)
        ]
        streams[0].metadata["language"], streams[1].metadata["language"] = "eng", "ger"
        streams[1].disposition = av.stream.Disposition.default
        for stream, clip in zip(streams, clips, strict=False):
            frame = av.AudioFrame.from_ndarray(np.int16(clip * 32767)[None], layout="mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            output.mux(stream.encode(frame))
    return path

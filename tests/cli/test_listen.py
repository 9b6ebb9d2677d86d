import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import soxr
from click.testing import CliRunner

import asr
from asr.cli.main import main


def pcm(samples):
    return (samples * 32768).clip(-32768, 32767).astype("<i2").tobytes()


def final_updates(model, data, **options):
    live = asr.load(model).listen(partial_seconds=None, **options)
    return live.feed(data) + live.finish()


@pytest.fixture
def listen(tiny_model):
    def run(*words, data=None):
        return CliRunner().invoke(main, ["listen", "--model", str(tiny_model), *words], input=data)

    return run


@pytest.fixture
def microphone(monkeypatch):
    """Stands in for sounddevice, with one input that gives its `blocks` and is then unplugged."""
    device = {"index": 3, "name": "Desk", "max_input_channels": 1, "default_samplerate": 48000.0}

    def query_devices(name=None, kind=None):
        if name not in (None, 3, "Desk"):
            raise ValueError(f"No input device matching {name!r}")
        return device if kind else [device]

    def open_stream(rate, *, callback, finished_callback, **_):
        def start():
            for block, has_overflowed in module.blocks:
                callback(block, len(block) // 2, 0, SimpleNamespace(input_overflow=has_overflowed))
            finished_callback()

        return SimpleNamespace(start=start, close=lambda: None)

    module = SimpleNamespace(
        __spec__=object(),
        query_devices=query_devices,
        RawInputStream=open_stream,
        PortAudioError=RuntimeError,
    )
    monkeypatch.setitem(sys.modules, "sounddevice", module)
    return module


def test_standard_input_gives_the_final_text_of_a_session(listen, tiny_model, three_utterances):
    expected = final_updates(tiny_model, data := pcm(three_utterances))
    assert listen("-", data=data).stdout.splitlines() == [update.text for update in expected]
    lines = map(json.loads, listen("-", "--json", data=data).stdout.splitlines())
    assert [line for line in lines if line["is_final"]] == [
        {"text": update.text, "start": update.start, "end": update.end, "is_final": True}
        for update in expected
    ]


def test_a_pipe_waits_for_a_full_backlog(listen, tiny_model, three_utterances, monkeypatch):
    monkeypatch.setattr("asr.audio.capture.BACKLOG_SECONDS", 1)
    expected = final_updates(tiny_model, data := pcm(three_utterances))
    assert listen("-", data=data).stdout.splitlines() == [update.text for update in expected]


def test_no_audio_is_no_text_and_a_file_is_refused(listen, samples):
    result = listen("-", data=b"")
    assert (result.exit_code, result.output) == (0, "")
    result = listen("-", data=samples[0].clip.path.read_bytes())
    assert result.exit_code == 1 and "not raw PCM" in result.stderr
    assert listen("-", "--microphone", "1").exit_code == 2
    assert listen("--sample-rate", "8000").exit_code == 2


def test_a_microphone_is_read_at_its_own_rate_and_its_faults_are_named(
    listen, microphone, tiny_model, clips
):
    data = pcm(soxr.resample(clips[0], 16000, 48000))
    microphone.blocks = [(data[:96000], False), (data[96000:], True)]
    result = listen("--microphone", "3")
    [expected] = final_updates(tiny_model, data, sample_rate=48000)
    assert (result.exit_code, result.stdout) == (1, f"{expected.text}\n")
    assert "dropped some audio at 1.0 s" in result.stderr
    assert "the microphone has stopped" in result.stderr
    assert "Inputs: 3: Desk" in listen("--microphone", "Headset").stderr


def test_a_microphone_stops_at_a_full_backlog_and_says_so(listen, microphone, clips, monkeypatch):
    monkeypatch.setattr("asr.audio.capture.BACKLOG_SECONDS", 1)
    microphone.blocks = [(pcm(soxr.resample(clips[0], 16000, 48000)), False)] * 2
    result = listen()
    assert result.exit_code == 1 and len(result.stdout.splitlines()) == 1
    assert "transcription fell 1 s behind" in result.stderr


@pytest.mark.slow
def test_text_comes_while_the_pipe_is_open_and_ctrl_c_ends_cleanly(tiny_model, clips):
    data = pcm(clips[0]) + bytes(64000)
    [expected] = final_updates(tiny_model, data)
    command = [sys.executable, "-m", "asr", "listen", "-", "--model", tiny_model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as listener:
        listener.stdin.write(data)
        listener.stdin.flush()
        assert listener.stdout.readline().decode().strip() == expected.text
        listener.send_signal(signal.SIGINT)
        assert listener.wait(120) == 0

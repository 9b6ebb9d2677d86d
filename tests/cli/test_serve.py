import signal
import subprocess
import sys

import openai
import pytest
from click.testing import CliRunner

import asr
from asr.cli.main import main


@pytest.mark.slow
def test_the_command_serves_with_a_key_from_the_environment_until_it_is_stopped(
    tiny_model, samples, monkeypatch
):
    monkeypatch.setenv("ASR_API_KEY", "right")
    command = [sys.executable, "-m", "asr", "serve", "--model", tiny_model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="right")
            path = samples[0].clip.path
            answer = client.audio.transcriptions.create(model="whisper-1", file=path)
            assert answer.text == asr.load(tiny_model).transcribe(path).text
            assert [model.id for model in client.models.list()] == [tiny_model.parent.name]
            with pytest.raises(openai.AuthenticationError):
                client.with_options(api_key="wrong").models.list()
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


@pytest.mark.parametrize(
    ("command", "module", "extra"),
    [
        ("serve", "uvicorn", "server"),
        ("listen", "sounddevice", "microphone"),
        ("plot positions -o a.png", "matplotlib", "plot"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, command, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 1
    assert f'pip install ".[{extra}]"' in result.stderr

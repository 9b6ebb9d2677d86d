import logging
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch

import asr


def host_state():
    loggers = [logging.getLogger(name) for name in ("", "asr", "uvicorn.access", "uvicorn.error")]
    return (
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        [(logger.level, logger.handlers[:], logger.propagate) for logger in loggers],
        logging.getLevelNamesMapping(),
        dict(os.environ),
        torch.get_num_threads(),
    )


def test_python_serves_until_it_is_stopped_and_leaves_its_host_as_it_was(
    tiny_model, recognizer, samples
):
    path, before, answers = samples[0].clip.path, host_state(), []

    def ask(server):
        try:
            with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
                text = client.audio.transcriptions.create(model="", file=path).text
                return text, client.models.retrieve("any").id, host_state()[:-1]
        finally:
            server.stop()

    with ThreadPoolExecutor(1) as pool:
        asr.serve(
            tiny_model,
            port=0,
            exact=True,
            beam_size=2,
            on_ready=lambda server: answers.append(pool.submit(ask, server)),
        )
    text = recognizer.transcribe(path, beam_size=2).text
    assert answers[0].result() == (text, tiny_model.parent.name, before[:-1])
    assert host_state() == before


def test_an_interrupt_stops_the_server_and_frees_its_port(recognizer, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("asr.transcription.dynamic_batching.Batcher.run", interrupt)
    urls = []
    with pytest.raises(KeyboardInterrupt):
        asr.serve(recognizer, port=0, on_ready=lambda server: urls.append(server.url))
    socket.create_server(("127.0.0.1", int(urls[0].rpartition(":")[2]))).close()


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"max_minutes": float("nan")}, "max_minutes must be"),
        ({"max_requests": 0}, "max_requests must be"),
        ({"port": 70_000}, "port must be"),
        ({"task": "translate"}, "cannot translate"),
        ({"beam_size": 100_000}, "beam_size"),
        ({"speakers": "call.rttm"}, "describes one recording"),
        ({"beam_sise": 2}, "beam_sise"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_served(recognizer, keywords, cause):
    with pytest.raises(asr.AsrError, match=cause):
        asr.serve(recognizer, on_ready=pytest.fail, **{"port": 0, **keywords})

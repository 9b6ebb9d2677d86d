import logging
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch

import asr
from asr.server.settings import Settings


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


def test_an_ngram_is_read_at_the_start_and_no_client_can_name_another(
    recognizer, samples, arpa_file
):
    path, answers = samples[0].clip.path, []
    lm, other = (arpa_file([samples[0].text.split()], name=name) for name in ("a.arpa", "b.arpa"))
    other.write_text("Reading this would fail the request.")
    options = {"lm": lm, "insertion_bonus": -200}
    expected = recognizer.transcribe(path, **options).text

    def ask(server):
        try:
            lm.unlink()
            with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
                create = client.audio.transcriptions.create
                return create(model="", file=path, extra_body={"lm": str(other)}).text
        finally:
            server.stop()

    with ThreadPoolExecutor(1) as pool:
        asr.serve(
            recognizer, port=0, on_ready=lambda s: answers.append(pool.submit(ask, s)), **options
        )
    assert answers[0].result() == expected != recognizer.transcribe(path).text


def test_an_ngram_for_transcripts_has_no_say_in_translations():
    settings = Settings("mine", options={"lm": "de.arpa", "lm_weight": 1, "task": "transcribe"})
    assert settings.options_for("transcribe") == settings.options
    assert settings.options_for("translate") == {"task": "translate"}

import base64
import io
import itertools
import json
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import asr

TRANSCRIPTION = "conversation.item.input_audio_transcription"
COMPLETED, DELTA = f"{TRANSCRIPTION}.completed", f"{TRANSCRIPTION}.delta"
STRICTLY = TypeAdapter(RealtimeServerEvent)


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """However busy the machine is, no stream falls behind."""
    monkeypatch.setattr("asr.transcription.live.time", SimpleNamespace(monotonic=lambda: 0))


@pytest.fixture(scope="module")
def speech(three_utterances):
    return encoded(three_utterances)


@pytest.fixture(scope="module")
def expected(recognizer, speech):
    live = recognizer.listen(sample_rate=24000, partial_seconds=None)
    return live.feed(speech) + live.finish()


def encoded(samples, rate=24000, subtype="PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, soxr.resample(samples, 16000, rate), rate, subtype, format="RAW")
    return file.getvalue()


@contextmanager
def session(server, query=(), **settings):
    with server.client.realtime.connect(model="any", extra_query=dict(query)) as connection:
        until(connection, "session.created")
        if settings:
            update(connection, **settings)
            until(connection, "session.updated")
        yield connection


def update(connection, **settings):
    connection.session.update(session={"type": "transcription", "audio": {"input": settings}})


def append(connection, data, size=4801):
    for start in range(0, len(data), size):
        audio = base64.b64encode(data[start : start + size]).decode()
        connection.input_audio_buffer.append(audio=audio)


def until(connection, kind, count=1):
    """The events up to so many of this type. Each must fit the official client's models."""
    events = []
    while len(of_type(events, kind)) < count:
        events.append(STRICTLY.validate_json(connection.recv_bytes()))
        assert kind == "error" or events[-1].type != "error", events[-1]
    return events


def of_type(events, kind):
    return [event for event in events if event.type == kind]


def socket(server, **settings):
    return connect(f"{server.url.replace('http', 'ws')}/v1/realtime", proxy=None, **settings)


def refusal(server, **settings):
    with pytest.raises(InvalidStatus) as caught, socket(server, **settings):
        pass
    response = caught.value.response
    return response.status_code, json.loads(response.body)["error"]["code"]


@pytest.mark.parametrize("size", [4801, 10**7])
def test_the_official_client_gets_what_a_session_in_python_does(serve, speech, expected, size):
    with session(serve()) as connection:
        append(connection, speech, size)
        connection.input_audio_buffer.commit()
        events = until(connection, COMPLETED, 3)
    completed = of_type(events, COMPLETED)
    assert [(e.transcript, e.start, e.end) for e in completed] == [
        (update.text, update.start, update.end) for update in expected
    ]
    ids = [event.item_id for event in completed]
    commits = of_type(events, "input_audio_buffer.committed")
    assert [(e.previous_item_id, e.item_id) for e in commits] == list(
        itertools.pairwise([None, *ids])
    )
    started, stopped, committed, *_ = (
        event
        for event in events
        if getattr(event, "item_id", None) == ids[0] and event.type != DELTA
    )
    assert started.audio_start_ms <= 1000 * expected[0].start
    assert 1000 * expected[0].end <= stopped.audio_end_ms and committed == commits[0]


def test_deltas_come_while_the_speech_goes_on(serve, whisper, clips, eventually, monkeypatch):
    passes, decode = [], whisper.decode_with_fallback
    monkeypatch.setattr(whisper, "decode_with_fallback", lambda c: passes.append(decode(c)))
    data = encoded(np.concatenate(clips[:2]))
    words = {"language": "en", "model": "gpt-transcribe"}
    with session(serve(whisper), transcription=words) as connection:
        append(connection, data[:72_000], 10**6)
        eventually(lambda: passes)
        append(connection, data[72_000:], 10**6)
        events = until(connection, DELTA)
        assert [event.type for event in events] == ["input_audio_buffer.speech_started", DELTA]
        connection.input_audio_buffer.commit()
        events += until(connection, COMPLETED)
    text = "".join(event.delta for event in of_type(events, DELTA))
    assert asr.score([events[-1].transcript], [text], metric="wer").rate < 0.2
    assert [language.code for language in events[-1].languages] == ["en"]


def test_the_deltas_of_a_streaming_model_spell_its_partial_text(serve, streaming_model, clips):
    model, data = asr.load(streaming_model, precision="float32"), encoded(clips[0])
    *_, expected = model.listen(sample_rate=24000).feed(data)
    assert not expected.is_final
    server = serve(model)
    with session(server) as first, session(server) as second:
        for connection in first, second:
            append(connection, data)
        for connection in first, second:
            text = ""
            while len(text) < len(expected.text):
                text += until(connection, DELTA)[-1].delta
            assert text == expected.text


def test_without_turn_detection_an_item_is_all_up_to_the_commit(serve, speech, expected):
    with session(serve(), turn_detection=None) as connection:
        append(connection, speech)
        connection.input_audio_buffer.commit()
        events = until(connection, COMPLETED)
        assert events[-1].transcript == " ".join(update.text for update in expected)
        assert events[-1].usage.seconds == pytest.approx(len(speech) / 48000, abs=0.001)
        assert not of_type(events, "input_audio_buffer.speech_started")

        append(connection, speech)
        connection.input_audio_buffer.clear()
        until(connection, "input_audio_buffer.cleared")
        connection.input_audio_buffer.commit()
        assert until(connection, "error")[-1].error.code == "input_audio_buffer_commit_empty"
        append(connection, bytes(48000))
        connection.input_audio_buffer.commit()
        silence = until(connection, COMPLETED)[-1]
        assert silence.transcript == ""
        assert silence.start == pytest.approx(2 * len(speech) / 48000, abs=0.001)


@pytest.mark.parametrize(("kind", "subtype"), [("audio/pcmu", "ULAW"), ("audio/pcma", "ALAW")])
def test_telephone_audio_is_understood(serve, whisper, clips, kind, subtype):
    with session(serve(whisper, options={"language": "en"}), format={"type": kind}) as connection:
        append(connection, encoded(clips[0], 8000, subtype), 10**6)
        connection.input_audio_buffer.commit()
        assert "train" in until(connection, COMPLETED)[-1].transcript


def test_an_update_changes_only_what_it_names(serve, whisper, speech):
    pause = {"type": "server_vad", "silence_duration_ms": 3000}
    with session(serve(whisper), turn_detection=pause, transcription={"language": "de"}) as client:
        update(client, transcription={"languages": ["en"]})
        settings = until(client, "session.updated")[-1].session.audio.input
        append(client, speech, 10**7)
        client.input_audio_buffer.commit()
        first = until(client, COMPLETED)[-1]
    assert (settings.transcription.language, settings.transcription.languages) == (None, ["en"])
    assert settings.turn_detection.silence_duration_ms == 3000
    assert first.end == pytest.approx(len(speech) / 48000, abs=1)


def test_a_bad_event_is_named_and_the_session_goes_on(serve):
    def updating(**settings):
        return {"type": "session.update", "session": {"type": "transcription", **settings}}

    def setting(**settings):
        return updating(audio={"input": settings})

    cases = [
        (b"\0\0", "JSON object"),
        ("[" * 50_000, "JSON object"),
        ("[" + "[]," * 50_000 + "[]]", "at most 65,536 characters"),
        ({"type": "response.create"}, "type: "),
        ({"type": "input_audio_buffer.append"}, "audio: Field required"),
        ({"type": "input_audio_buffer.append", "audio": "é!"}, "audio: must be base64"),
        ({"type": "session.update"}, "session: Field required"),
        (updating(type="realtime"), "session.type: "),
        (setting(format={"rate": 1}), "format.rate: "),
        (setting(turn_detection={"type": "semantic_vad"}), "server_vad"),
        (setting(transcription={"language": "en", "languages": ["de"]}), "not both"),
    ]
    with socket(serve()) as connection:
        connection.recv()
        for message, cause in cases:
            is_event = isinstance(message, dict)
            connection.send(json.dumps(message | {"event_id": "mine"}) if is_event else message)
            error = STRICTLY.validate_json(connection.recv()).error
            assert cause in error.message and error.event_id == ("mine" if is_event else None)
        connection.send(json.dumps(updating()))
        assert json.loads(connection.recv())["type"] == "session.updated"


def test_the_key_is_needed_in_a_header_or_a_subprotocol(serve):
    server = serve(api_key="right/key")
    assert refusal(server) == (401, "invalid_api_key")
    assert refusal(server, additional_headers={"Authorization": "Bearer wrong"})[0] == 401
    assert refusal(server, subprotocols=["realtime", "openai-insecure-api-key.wrong"])[0] == 401
    with socket(server, subprotocols=["realtime", "openai-insecure-api-key.right%2Fkey"]) as opened:
        assert opened.subprotocol == "realtime"
    with session(server):
        pass


def test_another_sites_page_and_a_task_that_the_model_lacks_are_refused(serve):
    server = serve()
    assert refusal(server, origin="http://elsewhere.example") == (403, "origin_not_allowed")
    with pytest.raises(InvalidStatus, match="400"), session(server, {"task": "translate"}):
        pass


def test_a_stream_holds_a_place_until_it_is_closed(serve, eventually):
    def is_let_in():
        try:
            with socket(server):
                return True
        except InvalidStatus:
            return False

    with session(server := serve(requests=1)):
        assert refusal(server) == (429, "queue_full")
    eventually(is_let_in)


def test_at_the_limit_of_minutes_what_was_taken_is_still_written(serve, speech, expected):
    with session(serve(minutes=(expected[0].end + 1) / 60)) as connection:
        append(connection, speech)
        events = [STRICTLY.validate_python(event.to_dict()) for event in until_closed(connection)]
    assert [event.error.code for event in of_type(events, "error")] == ["audio_too_long"]
    assert of_type(events, COMPLETED)[0].transcript == expected[0].text


def until_closed(connection):
    with pytest.raises(ConnectionClosed, match="1008"):
        while True:
            yield connection.recv()


def test_an_idle_stream_and_too_large_a_message_are_closed(serve, monkeypatch):
    server = serve(megabytes=0.01)
    with session(server) as connection, pytest.raises(ConnectionClosed, match="1009"):
        append(connection, bytes(10_000), 10_000)
        connection.recv()
    monkeypatch.setattr("asr.server.realtime.IDLE_SECONDS", 0.01)
    with session(server) as connection:
        assert [event.error.code for event in until_closed(connection)] == ["session_idle"]


def test_a_stream_that_falls_behind_says_so_and_loses_nothing(serve, speech, expected, monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count(step=10).__next__)
    monkeypatch.setattr("asr.transcription.live.time", clock)
    monkeypatch.setattr("asr.server.realtime.QUEUED_UTTERANCES", 1)
    with session(serve()) as connection:
        append(connection, speech)
        connection.input_audio_buffer.commit()
        events = until(connection, "error")
        events += until(connection, COMPLETED, 3 - len(of_type(events, COMPLETED)))
    assert [event.error.code for event in of_type(events, "error")] == ["falling_behind"]
    assert [e.transcript for e in of_type(events, COMPLETED)] == [u.text for u in expected]


def test_an_utterance_that_fails_is_reported_and_the_next_is_written(
    serve, recognizer, speech, expected, monkeypatch
):
    decode = recognizer.decode_with_fallback

    def fail_at_first(chunks):
        if any(request.window.start < expected[0].end for request in chunks[0].requests):
            raise RuntimeError("in /secret/path")
        decode(chunks)

    monkeypatch.setattr(recognizer, "decode_with_fallback", fail_at_first)
    with session(serve()) as connection:
        append(connection, speech)
        events = until(connection, COMPLETED)
    [failed] = of_type(events, f"{TRANSCRIPTION}.failed")
    assert failed.error.type == "server_error" and "secret" not in failed.error.message
    assert events[-1].transcript == expected[1].text


def test_a_server_that_stops_closes_its_streams(serve):
    with session(server := serve()) as connection, pytest.raises(ConnectionClosed, match="1012"):
        server.stop()
        connection.recv()

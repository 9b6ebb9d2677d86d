import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.types import Model
from openai.types.audio import (
    TranscriptionDiarized,
    TranscriptionTextSegmentEvent,
    TranscriptionVerbose,
    TranslationVerbose,
)

import asr
from asr.formats import render
from asr.transcription.transcript import Segment, Word

# The client marks its translations endpoint as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


@pytest.fixture
def audio(serve):
    return serve().client.audio


@pytest.fixture(scope="module")
def expected(recognizer, recording):
    return recognizer.transcribe(recording, word_timestamps=True)


def test_each_format_holds_what_the_library_gives(audio, recording, expected):
    assert len(expected.segments) > 5
    assert audio.transcriptions.create(model="whisper-1", file=recording).text == expected.text
    for name in ("text", "srt", "vtt"):
        answer = audio.transcriptions.create(model="", file=recording, response_format=name)
        assert answer == render(expected, name)


def test_verbose_json_fits_the_clients_types_and_has_word_times(audio, recording, expected):
    response = audio.transcriptions.with_raw_response.create(
        model="whisper-1",
        file=recording,
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
    )
    answer = TranscriptionVerbose.model_validate_json(response.text, strict=True)
    assert (answer.language, answer.duration) == ("en", pytest.approx(expected.duration, abs=1e-3))
    assert [(s.start, s.end, s.text) for s in answer.segments] == [
        (s.start, s.end, s.text) for s in expected.segments
    ]
    assert [(w.start, w.end, w.word) for w in answer.words] == [
        (w.start, w.end, w.word.strip()) for s in expected.segments for w in s.words
    ]
    assert all(s.tokens and s.avg_logprob < 0 for s in answer.segments)


def test_a_stream_of_deltas_adds_up_to_the_text(audio, recording, expected):
    *deltas, done = audio.transcriptions.create(model="whisper-1", file=recording, stream=True)
    assert {event.type for event in deltas} == {"transcript.text.delta"}
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text == expected.text


def test_a_recording_too_long_to_hold_is_read_from_its_file(
    audio, recording, expected, monkeypatch
):
    monkeypatch.setattr("asr.transcription.dynamic_batching.CHECK_SECONDS", 5)
    assert audio.transcriptions.create(model="", file=recording).text == expected.text


def test_concurrent_requests_each_get_their_own_answer(audio, recognizer, samples):
    paths = [sample.clip.path for sample in samples]
    with ThreadPoolExecutor(len(paths)) as pool:
        answers = pool.map(lambda path: audio.transcriptions.create(model="", file=path), paths)
    assert [a.text for a in answers] == [t.text for t in recognizer.transcribe_all(paths)]


def test_the_one_model_answers_to_any_name(serve):
    models = serve().client.models
    [listed] = models.list()
    assert Model.model_validate(listed.to_dict(), strict=True).id == "mine"
    assert models.retrieve("whisper-1").id == "mine"


def test_fields_reach_the_model_over_the_servers_defaults(serve, recognizer, samples, monkeypatch):
    seen, decode = [], recognizer.decode_with_fallback
    monkeypatch.setattr(
        recognizer, "decode_with_fallback", lambda chunks: seen.extend(chunks) or decode(chunks)
    )
    create = serve(options={"prompt": "usual", "beam_size": 3}).client.audio.transcriptions.create
    file = samples[0].clip.path
    create(model="", file=file, language="fr", prompt="窗", temperature=0.5, keywords=["a", "b"])
    create(model="", file=file, prompt="")
    asked, usual = (chunk.job.options for chunk in seen)
    assert (asked.language, asked.prompt, asked.temperature) == ("fr", "窗", 0.5)
    assert (asked.hotwords, asked.beam_size, usual.prompt) == (("a", "b"), 3, "usual")


def test_whisper_transcribes_translates_and_refuses_an_unknown_language(serve, whisper, samples):
    audio, sample = serve(whisper).client.audio, samples[1]
    request = {"model": "", "file": sample.clip.path, "response_format": "verbose_json"}
    heard = audio.transcriptions.create(**request)
    assert (heard.text, heard.language) == (sample.text, "en")
    response = audio.translations.with_raw_response.create(**request)
    translated = TranslationVerbose.model_validate_json(response.text, strict=True)
    assert (translated.task, translated.language) == ("translate", "english")
    assert "window" in translated.text
    with pytest.raises(openai.BadRequestError, match="has no language 'xx'"):
        audio.transcriptions.create(**request, language="xx")


@pytest.mark.parametrize("size", ["tiny", pytest.param("small", marks=pytest.mark.slow)])
def test_the_route_decides_the_task_whatever_the_servers_default(serve, size, tmp_path):
    path = tmp_path / "german.wav"
    words = "Guten Morgen. Ich habe heute keine Zeit, weil ich arbeiten muss."
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not on the path")
    subprocess.run(["espeak-ng", "-v", "de", "-s", "140", "-w", path, words], check=True)
    model = asr.load(size)
    audio = serve(model, options={"task": "translate", "language": "de"}).client.audio
    german, english = (
        model.transcribe(path, language="de", task=task).text
        for task in ("transcribe", "translate")
    )
    assert german != english
    assert audio.transcriptions.create(model="", file=path).text == german
    assert audio.translations.create(model="", file=path).text == english


def test_a_request_can_name_its_language_or_set_the_default_aside(serve, whisper, samples):
    create = serve(whisper, options={"language": "de"}).client.audio.transcriptions.create
    request = {"model": "", "file": samples[1].clip.path, "response_format": "verbose_json"}
    found = [create(**request, language=name).language for name in ("", "auto", "French")]
    assert found == ["de", "en", "fr"]


def test_speakers_are_in_each_format_that_has_segments(audio, recording, rewrite):
    turns = [("Ann", "Well.", 0, 4), ("Bo", "Yes.", 1, 2)]
    rewrite(*(Segment(s, e, t, "en", (Word(t, s, e, 1.0),), speaker=by) for by, t, s, e in turns))
    request = {"model": "", "file": recording}
    verbose = audio.transcriptions.create(
        **request, response_format="verbose_json", timestamp_granularities=["word"]
    )
    assert [(s.speaker, s.text, s.start, s.end) for s in verbose.segments] == turns
    assert [(w.speaker, w.word, w.start, w.end) for w in verbose.words] == turns

    request["response_format"] = "diarized_json"
    response = audio.transcriptions.with_raw_response.create(**request)
    diarized = TranscriptionDiarized.model_validate_json(response.text, strict=True)
    assert [(s.speaker, s.text, s.start, s.end) for s in diarized.segments] == turns
    *events, _ = audio.transcriptions.create(**request, stream=True)
    assert [(e.segment_id, e.speaker) for e in events[::2]] == [
        (s.id, s.speaker) for s in diarized.segments
    ]
    assert all(isinstance(event, TranscriptionTextSegmentEvent) for event in events[1::2])
    assert [e.to_dict() for e in events[1::2]] == [s.to_dict() for s in diarized.segments]


def test_a_call_keeps_its_two_speakers_apart(audio, recognizer, call):
    expected = recognizer.transcribe(call, word_timestamps=True)
    assert len({segment.speaker for segment in expected.segments}) == 2
    for name in ("text", "srt", "vtt"):
        answer = audio.transcriptions.create(model="", file=call, response_format=name)
        assert answer == render(expected, name)
    *deltas, _ = audio.transcriptions.create(model="", file=call, stream=True)
    assert [(event.speaker, event.delta.strip()) for event in deltas] == [
        (segment.speaker, segment.text) for segment in expected.segments
    ]


@pytest.mark.parametrize(("track", "index"), [("", 1), ("1", 0), ("en", 0), ("German", 1)])
def test_the_default_track_or_the_one_asked_for_is_read_and_the_others_are_listed(
    audio, recognizer, two_tracks, clips, track, index
):
    create = audio.transcriptions.create
    answer = create(model="", file=two_tracks, extra_body={"audio_track": track})
    assert answer.text == recognizer.transcribe(clips[index]).text
    assert [own["language"] for own in answer.audio_tracks] == ["eng", "ger"]
    assert [own["number"] for own in answer.audio_tracks if own["used"]] == [index + 1]
    with pytest.raises(openai.BadRequestError, match=r"film\.mkv: has no audio track 3"):
        create(model="", file=two_tracks, extra_body={"audio_track": 3})


def test_a_stream_that_the_server_cuts_short_raises_in_the_client(held_server, recording):
    events = held_server.client.audio.transcriptions.create(model="", file=recording, stream=True)
    assert next(events).delta
    held_server.stop()
    with pytest.raises(openai.APIError, match="the server is stopping"):
        list(events)


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": "docx"},
        {"temperature": 2},
        {"temperature": "nan"},
        {"timestamp_granularities": ["word"]},
        {"timestamp_granularities": ["letter"], "response_format": "verbose_json"},
        {"stream": True, "response_format": "srt"},
    ],
)
def test_a_bad_field_is_named(audio, samples, fields):
    with pytest.raises(openai.BadRequestError) as caught:
        audio.transcriptions.create(model="", file=samples[0].clip.path, **fields)
    assert (caught.value.param, caught.value.type) == (next(iter(fields)), "invalid_request_error")


def test_a_model_that_cannot_translate_says_so(audio, samples):
    with pytest.raises(openai.BadRequestError, match="cannot translate"):
        audio.translations.create(model="", file=samples[0].clip.path)

"""Faults that are put into Whisper's search on purpose, and words at the edges of windows."""

import numpy as np
import pytest
import soundfile
import torch
from click.testing import CliRunner

import asr
from asr.cli.main import main
from asr.search.beam import looping_tail
from asr.text.normalize import basic
from asr.transcription import decoding
from asr.transcription.decoding import EncodedBatch
from asr.transcription.fallback import is_respelling
from asr.transcription.repetitions import repeated_text
from asr.transcription.transcript import Segment, Span
from asr.vad.windows import Window


@pytest.fixture
def sabotage(monkeypatch):
    """Has the first few searches write `token` from a step on."""

    def install(token, step, searches):
        real, left = EncodedBatch._filters, iter(range(searches))

        def force(logits, written):
            if written.shape[1] >= step:
                logits[:, token] = 1e3

        def filters(batch):
            return [*real(batch), force] if next(left, None) is not None else real(batch)

        monkeypatch.setattr(EncodedBatch, "_filters", filters)

    return install


@pytest.fixture(scope="module")
def recording(clips, join):
    return join(clips[:6], 0.6)[0]


@pytest.fixture(scope="module")
def wer(samples):
    return lambda text: asr.score([" ".join(row.text for row in samples[:6])], [text]).rate


@pytest.mark.parametrize(("fault", "step"), [("loop", 9), ("stop", 9), ("stop", 0)])
def test_a_window_that_goes_wrong_is_decoded_again(tiny, recording, wer, sabotage, fault, step):
    tokenizer = tiny.model.tokenizer
    sabotage(tokenizer.encode("no")[0] if fault == "loop" else tokenizer.end, step, searches=1)
    result = tiny.transcribe(recording, language="en")
    assert wer(result.text) < 0.06
    assert not result.missing
    assert not result.doubtful


def test_what_came_before_an_early_stop_is_not_decoded_again(
    tiny, recording, wer, sabotage, monkeypatch
):
    tokenizer, real, starts = tiny.model.tokenizer, decoding.encode, []

    def encode(model, requests, options):
        starts.extend(request.window.start for request in requests)
        return real(model, requests, options)

    monkeypatch.setattr(decoding, "encode", encode)
    opening = tiny.transcribe(recording, language="en").segments[:-1]
    starts.clear()
    sabotage(tokenizer.end, sum(len(tokenizer.encode(own.text)) for own in opening), searches=1)
    assert wer(tiny.transcribe(recording, language="en").text) < 0.06
    assert starts == pytest.approx([0, opening[-1].end], abs=1)


@pytest.mark.parametrize("short_by", [2, 3, 4])
def test_no_word_is_lost_to_a_stop_near_the_end_of_a_sentence(tiny, recording, sabotage, short_by):
    tokenizer, whole = tiny.model.tokenizer, tiny.transcribe(recording, language="en")
    opening = sum(len(tokenizer.encode(own.text)) for own in whole.segments[:-1])
    sabotage(tokenizer.end, opening - short_by, searches=1)
    errors = asr.score([whole.text], [tiny.transcribe(recording, language="en").text])
    assert (errors.deletions, errors.insertions) == (0, 0)


def test_a_loop_that_never_clears_is_cut_short(tiny, clips, sabotage):
    sabotage(tiny.model.tokenizer.encode("no")[0], step=2, searches=100)
    assert basic(tiny.transcribe(clips[0], language="en").text) == "the morning no"


def test_speech_that_never_gets_text_is_listed(tiny, clips, join, sabotage):
    sabotage(tiny.model.tokenizer.end, step=0, searches=100)
    recording, spans = join(clips[:2], 5)
    result = tiny.transcribe(recording, language="en")
    assert result.text == ""
    np.testing.assert_allclose([(gap.start, gap.end) for gap in result.missing], spans, atol=0.3)


def test_a_sentence_that_is_really_said_many_times_is_written_as_often(tiny, clips, join):
    result = tiny.transcribe(join([clips[1]] * 8, 0.7)[0], language="en")
    assert basic(result.text).count("leave the window") == 8


def test_the_exact_path_takes_no_silence_for_missing_speech(clips):
    assert not asr.load("tiny", exact=True).transcribe(np.pad(clips[0], 80000)).missing


def test_a_speaker_who_repeats_a_word_keeps_it(tiny, say):
    result = tiny.transcribe(say("No, no, no, no. That is not what I said.", "en-us"))
    assert basic(result.text).split().count("no") == 4


@pytest.mark.parametrize("count", [8, pytest.param(40, marks=pytest.mark.slow)])
def test_a_word_said_over_and_over_is_reported_as_doubtful(tiny, say, clips, join, count):
    digits = join([np.trim_zeros(say("seven", "en-us"))] * count, 0.2)[0]
    recording, (sentence, (start, end)) = join([clips[0], digits])
    doubtful = tiny.transcribe(recording, language="en").doubtful
    assert doubtful[0].start > sentence[1] - 0.7  # At most its last word is taken in.
    assert sum(span.end - span.start for span in doubtful) > 0.8 * (end - start)


def test_the_command_names_a_repetition_that_the_text_hides(tiny, say, join, sabotage, tmp_path):
    sabotage(tiny.model.tokenizer.end, step=1, searches=100)
    path = tmp_path / "digits.wav"
    soundfile.write(path, join([np.trim_zeros(say("seven", "en-us"))] * 8, 0)[0], 16000)
    arguments = ["transcribe", str(path), "--model", "tiny", "--language", "en"]
    result = CliRunner().invoke(main, [*arguments, "--vad-threshold", "0.4"])
    assert "digits.wav: check the text from" in result.stderr


@pytest.mark.parametrize(
    ("texts", "spans"),
    [
        (["Call 7777, 7 7."], [Span(0, 1)]),
        (["Go.", "Six, six.", "Six.", "six six", "Stop."], [Span(1, 4)]),
        (["對對對對對"], [Span(0, 1)]),
        (["It costs 1,000,000, or 20000.", "No, no, no."], []),
    ],
)
def test_text_that_comes_four_times_running_is_doubtful(texts, spans):
    segments = [Segment(index, index + 1, text, "en") for index, text in enumerate(texts)]
    assert list(repeated_text(segments)) == spans


@pytest.mark.parametrize(
    ("tokens", "tail"),
    [([1, 2] * 4, 0), ([9] + [1, 2] * 12, 22), (list(range(20)) * 2, 0), (list(range(20)) * 3, 40)],
)
def test_a_loop_is_long_and_comes_at_least_three_times(tokens, tail):
    assert looping_tail(tokens) == tail


@pytest.mark.parametrize("frame", range(520, 570, 7))
def test_a_word_that_a_cut_goes_through_is_written_once(tiny, samples, clips, monkeypatch, frame):
    def cut_at_frame(window):
        return abs(np.arange(len(window)) - frame)

    monkeypatch.setattr(Window, "_cut_costs", cut_at_frame)
    result = tiny.transcribe(np.concatenate([*clips, *clips[:4]]), language="en")
    errors = asr.score([" ".join(row.text for row in [*samples, *samples[:4]])], [result.text])
    assert (errors.insertions, errors.deletions) == (0, 0)


def test_a_batch_that_does_not_fit_in_memory_is_halved(tiny, clips, monkeypatch):
    expected, real = [own.text for own in tiny.transcribe_all(clips[:5])], decoding.encode

    def encode(model, requests, options, room=2):
        if len(requests) > room:
            raise torch.OutOfMemoryError
        return real(model, requests, options)

    monkeypatch.setattr(decoding, "encode", encode)
    assert [own.text for own in tiny.transcribe_all(clips[:5])] == expected
    monkeypatch.setattr(decoding, "encode", lambda *batch: encode(*batch, room=0))
    with pytest.raises(asr.AsrError, match="too little free memory"):
        tiny.transcribe(clips[0])


@pytest.mark.parametrize("hint", [{"hotwords": ["Montfichet"]}, {"prompt": "Montfichet is here."}])
@pytest.mark.slow
def test_a_hint_holds_for_the_whole_recording(tiny, say, clips, join, hint):
    named = say("Yesterday I spoke with Montfishay about the new house.", "en-us")
    recording, _ = join([named, *clips, *clips, named])
    assert "Montfichet" not in tiny.transcribe(named).text
    assert tiny.transcribe(recording, **hint).text.count("Montfichet") == 2


def test_a_hotword_leaves_what_a_character_model_clearly_heard(tiny_model, clips):
    model = asr.load(tiny_model)
    hinted = model.transcribe(clips[0], hotwords=["Tram", "Zürich"])
    assert hinted.text == model.transcribe(clips[0]).text


def test_a_hint_that_was_not_said_is_not_written(tiny, clips, sounds):
    hints = {"hotwords": ["Kubernetes", "Okonkwo"], "prompt": "Thanks for watching."}
    assert tiny.transcribe(sounds["noise"], **hints).text == ""
    expected = tiny.transcribe(clips[0]).text
    assert tiny.transcribe(clips[0], **hints).text == expected


@pytest.mark.parametrize(
    ("hinted", "plain", "stands"),
    [
        ("Ask Siobhan today.", "Ask Shivon today.", True),
        ("我們去北投玩", "我們去被偷玩", True),
        ("Ask Siobhan's aunt.", "Ask Shivon's aunt.", True),
        ("Ask Siobhan today.", "Ask Pete today.", False),
        ("Ask Siobhan.", "Ask Shivon. She knows where it is.", False),
        ("Ask her today. Siobhan", "Ask her today.", False),
        ("Siobhan, 北投", "It was a long and difficult year.", False),
    ],
)
def test_hints_may_only_respell(hinted, plain, stands):
    assert is_respelling(hinted, plain, "Siobhan, 北投") == stands


def test_too_many_hints_are_refused(tiny, clips):
    with pytest.raises(asr.AsrError, match="at most 223"):
        tiny.transcribe(clips[0], prompt="word " * 300)

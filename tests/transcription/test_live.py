import gc
import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import soxr
import torch

import asr
from asr.transcription.live import Lag, continuation
from asr.vad.silero import STEP_LENGTH


@pytest.fixture(scope="module")
def characters(tiny_model):
    return asr.load(tiny_model)


def listen(model, blocks, **options):
    live = model.listen(**options)
    return [update for block in blocks for update in live.feed(block)] + live.finish()


def finals(updates):
    return [update for update in updates if update.is_final]


def cut(samples, size=1600):
    return [samples[start : start + size] for start in range(0, len(samples), size)]


@pytest.mark.parametrize("rate", [16000, 44100])
def test_final_updates_are_the_same_however_the_samples_come(characters, three_utterances, rate):
    integers = (soxr.resample(three_utterances, 16000, rate) * 32000).astype("<i2")
    floats = integers / np.float32(32768)
    edges = np.sort(np.random.default_rng(0).integers(len(floats), size=200))
    ways = [
        [floats],
        np.split(floats, [0, 0, *edges, edges[-1] + 1]),
        cut(integers[:, None], 4001),
        cut(integers.tobytes(), 3333),
        cut(torch.from_numpy(floats), 30_000),
    ]
    options = {"sample_rate": rate, "word_timestamps": True, "beam_size": 1}
    first, *others = (finals(listen(characters, blocks, **options)) for blocks in ways)
    assert len(first) == 3
    assert all(other == first for other in others)


def test_whisper_shows_a_growing_prefix_and_then_the_text_of_the_file(tiny, three_utterances):
    updates = listen(tiny, cut(three_utterances), language="en")
    expected = tiny.transcribe(three_utterances, language="en")
    text = " ".join(update.text for update in finals(updates))
    assert asr.score([expected.text], [text], metric="wer").rate < 0.1
    assert finals(updates)[0].start == pytest.approx(expected.segments[0].start, abs=0.2)
    assert finals(updates)[-1].end == pytest.approx(expected.segments[-1].end, abs=0.2)
    assert not updates[0].is_final
    for before, after in itertools.pairwise(updates):
        if before.is_final:
            assert before.end <= after.start
        elif not after.is_final:
            assert after.text.startswith(before.text) and after.text != before.text
    assert finals(updates) == listen(tiny, [three_utterances], language="en", partial_seconds=None)


def test_final_text_comes_within_a_second_of_audio_after_the_speech(characters, clips):
    live = characters.listen()
    assert not finals(live.feed(clips[0]))
    assert len(finals(live.feed(np.zeros(16000)))) == 1
    assert live.finish() == live.finish() == []
    with pytest.raises(asr.AsrError, match="finished"):
        live.feed(clips[0])


def test_sounds_that_are_not_speech_get_no_text(tiny, sounds):
    assert listen(tiny, [sound[: 5 * 16000] for sound in sounds.values()]) == []


@pytest.mark.slow
def test_speech_with_no_pause_is_cut_and_each_word_is_written_once(tiny, clips):
    recording = np.concatenate([clip[2400:-2400] for clip in clips])
    updates = listen(tiny, [recording], language="en", partial_seconds=None, vad_min_silence=5)
    expected = tiny.transcribe(recording, language="en").text
    assert len(updates) > 1 and max(update.end - update.start for update in updates) <= 20
    assert asr.score([expected], [" ".join(u.text for u in updates)], metric="wer").rate < 0.1


def test_speech_that_gets_no_text_is_reported(characters, clips, monkeypatch):
    monkeypatch.setattr(type(characters.model.tokenizer), "pieces", lambda _, ids: [""] * len(ids))
    [update] = listen(characters, [clips[0]], partial_seconds=None, beam_size=1)
    assert update.is_final and not update.text
    assert sum(span.end - span.start for span in update.missing) > len(clips[0]) / 16000 / 2


def test_an_interrupted_call_loses_no_utterance(characters, three_utterances, monkeypatch):
    expected = listen(characters, [three_utterances], partial_seconds=None)
    calls, decode = itertools.count(), characters.decode_with_fallback

    def interrupted(chunks):
        if next(calls) == 1:
            raise KeyboardInterrupt
        decode(chunks)

    monkeypatch.setattr(characters, "decode_with_fallback", interrupted)
    live = characters.listen()
    with pytest.raises(KeyboardInterrupt):
        live.feed(three_utterances)
    assert live.finish() == expected


def test_a_stream_that_falls_behind_says_so_once(characters, three_utterances, monkeypatch, caplog):
    expected = listen(characters, [three_utterances], partial_seconds=None)
    clock = SimpleNamespace(monotonic=itertools.count(step=10).__next__)
    monkeypatch.setattr("asr.transcription.live.time", clock)
    caplog.clear()
    assert listen(characters, [three_utterances], partial_seconds=None) == expected
    assert caplog.text.count("10 s behind the speech") == caplog.text.count("behind") == 1


def test_lag_adds_up_while_decoding_is_slower_than_speech():
    lag, seen = Lag(), []
    for reached, busy in [(1, 3), (2, 3), (3, 3), (60, 0.1), (61, 7)]:
        lag.count(reached, busy)
        seen.append((lag.seconds, bool(lag.take_warning())))
    assert seen == [(3, False), (5, False), (7, True), (0.1, False), (7, True)]


def test_a_long_stream_neither_grows_nor_drifts(characters, clips):
    samples = np.pad(clips[0], (0, 64 * STEP_LENGTH - len(clips[0])))
    live, ends, sizes = characters.listen(beam_size=1, partial_seconds=None), [], []
    tracemalloc.start()
    for number in range(12):
        [update] = live.feed(samples)
        ends.append(update.end - number * len(samples) / 16000)
        if number in (3, 11):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert ends[2:] == pytest.approx([ends[1]] * 10, abs=0.1)  # The first has no pause before it.
    assert sizes[1] - sizes[0] < samples.nbytes / 4


@pytest.mark.parametrize(
    ("shown", "text", "added"),
    [
        ("", "It was late.", "It was late."),
        ("It was.", "it was late, and", " late, and"),
        ("There be fell an", "Thereby fell an anxious talk", " anxious talk"),
        ("I saw a cat", "I saw a cap today", " today"),
        ("no no", "no no no no", " no no"),
        ("It was late", "It was", ""),
        ("今天天氣", "今天天氣很好。", "很好。"),
    ],
)
def test_a_continuation_follows_the_words_that_were_shown(shown, text, added):
    assert continuation(shown, text) == added


@pytest.mark.parametrize(
    ("options", "samples", "cause"),
    [
        ({}, np.zeros((100, 2)), "one channel"),
        ({}, np.full(100, np.nan), "NaN"),
        ({}, np.full(100, 9000.0), "floats from -1 to 1"),
        ({}, np.zeros(100, np.uint8), "uint8"),
        ({}, "talk.wav", "str is not samples"),
        ({"sample_rate": 1}, [], "1 Hz"),
        ({"partial_seconds": 0}, [], "partial_seconds"),
        ({"audio_track": 1}, [], "audio_track"),
    ],
)
def test_bad_input_is_refused_with_its_cause(characters, options, samples, cause):
    with pytest.raises(asr.AsrError, match=cause):
        characters.listen(**options).feed(samples)

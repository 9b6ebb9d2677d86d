import json

import numpy as np
import pytest

import asr
from asr.audio import SAMPLE_RATE

UNREAD = ["Nobody ever spoke this particular sentence aloud.", "Its follower was ignored too."]
PAUSE = np.zeros(SAMPLE_RATE * 6 // 10, np.float32)


@pytest.fixture(scope="module", params=["whisper", "characters"])
def model(request):
    return asr.load("tiny" if request.param == "whisper" else request.getfixturevalue("tiny_model"))


@pytest.fixture(scope="module")
def lines(samples):
    return [sample.text for sample in samples]


def joined(parts):
    """A recording with a pause after each part, and the start and end of each."""
    ends = np.cumsum([len(part) + len(PAUSE) for part in parts]) - len(PAUSE)
    spans = np.stack([ends - [len(part) for part in parts], ends], axis=1) / SAMPLE_RATE
    return np.concatenate([piece for part in parts for piece in (part, PAUSE)]), spans


def chords(seconds):
    time = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    return sum(0.1 * np.sin(2 * np.pi * hertz * time) for hertz in (220, 277, 330)).astype("f4")


def words_of(transcript):
    return [word for segment in transcript.segments for word in segment.words]


def assert_inside(segments, spans):
    for segment, (start, end) in zip(segments, spans, strict=True):
        assert start - 0.3 <= segment.start < segment.end <= end + 0.3, segment.text
        assert segment.end - segment.start > (end - start) / 2, segment.text


def test_each_word_is_timed_as_given_across_music_and_repeats(model, clips, lines):
    audio, spans = joined([chords(8), *clips[:8], chords(35), *clips[4:]])
    text = [*lines[:8], *(line.upper() for line in lines[4:])]
    result = asr.align(model, audio, "\n".join(text), language="en")
    words = words_of(result)
    assert [word.word.strip() for word in words] == " ".join(text).split()
    assert (np.diff([(word.start, word.end) for word in words], axis=0) >= 0).all()
    assert 0.3 < np.mean([word.probability for word in words]) <= 1
    assert_inside(result.segments, np.r_[spans[1:9], spans[10:]])
    assert not result.added


def test_skipped_lines_take_no_time_and_added_speech_is_listed(model, clips, lines):
    audio, spans = joined(clips)
    text = [*lines[1:4], *UNREAD, *lines[4:7], *lines[9:]]
    result = asr.align(model, audio, "\n".join(text), language="en")
    skipped = [segment for segment in result.segments if segment.match == "skipped"]
    assert [(s.line, s.end - s.start) for s in skipped] == [(4, 0), (5, 0)]
    assert_inside([s for s in result.segments if s not in skipped], np.r_[spans[1:7], spans[9:]])
    assert_inside(result.added, [spans[0], (spans[7, 0], spans[8, 1])])


def test_words_that_the_model_cannot_spell_get_the_time_between_the_others(model, clips, lines):
    audio, spans = joined(clips[:3])
    text = [lines[0], "* * *", "Pléase leave the 1234 open. <|endoftext|>", lines[2]]
    result = asr.align(model, audio, "\n".join(text), language="en", trust_text=True)
    assert [segment.text for segment in result.segments] == text
    before, number, after = result.segments[2].words[2:5]
    assert spans[1, 0] < before.end <= number.start < number.end <= after.start < spans[1, 1]


def test_another_recordings_text_is_refused_unless_trusted(model, clips):
    audio, text = clips[0], UNREAD[0]
    with pytest.raises(asr.AsrError, match="does not match the speech"):
        asr.align(model, audio, text, language="en")
    [segment] = asr.align(model, audio, text, language="en", trust_text=True).segments
    assert (segment.text, segment.match) == (text, "differs")


def test_a_model_that_hears_badly_flags_a_wrong_text_and_refuses_none(tiny_model, clips, lines):
    noise = np.random.default_rng(0).normal(0, 0.3 * clips[2].std(), len(clips[2]))
    model, audio = asr.load(tiny_model), (clips[2] + noise).astype("f4")
    assert asr.score([lines[2]], [model.transcribe(audio).text], metric="cer").rate > 0.3
    [right], [wrong] = (asr.align(model, audio, text).segments for text in (lines[2], UNREAD[0]))
    assert (right.text, wrong.match) == (lines[2], "differs")
    assert right.fit > wrong.fit


def test_no_speech_and_no_words_are_refused(model, clips):
    with pytest.raises(asr.AsrError, match="no speech"):
        asr.align(model, PAUSE, "Hello.")
    with pytest.raises(asr.AsrError, match="no words"):
        asr.align(model, clips[0], "\n...\n")


@pytest.mark.slow
def test_a_language_that_the_model_never_met_gets_word_edges_within_100_ms(corpora, tmp_path):
    results = asr.align_corpus("base", corpora / "griko", tmp_path)
    assert [result.error for result in results] == [None] * 99
    true, found = [], []
    for path in (corpora / "griko" / "wav2gr").iterdir():
        true += (line.split()[-2:] for line in path.read_bytes().splitlines() if line.strip())
        segments = json.loads((tmp_path / f"{path.stem}.json").read_bytes())["segments"]
        found += ((word["start"], word["end"]) for each in segments for word in each["words"])
    errors = np.abs(1000 * np.array(found) - 10 * np.array(true).astype(int)).round()
    assert np.mean(errors <= 100) >= 0.88
    assert np.median(errors) <= 30

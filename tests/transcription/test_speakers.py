import numpy as np
import pytest
import soundfile

import asr
from asr.audio import Clip


def rttm(path, turns, recording="talk"):
    lines = (
        f"SPEAKER {recording} 1 {start:.3f} {end - start:.3f} <NA> <NA> {name} <NA> <NA>\n"
        for name, (start, end) in turns
    )
    path.write_text("".join(lines))
    return path


def text_of(result, speaker):
    return " ".join(own.text for own in result.segments if own.speaker == speaker)


def wer(samples, text):
    return asr.score([" ".join(row.text for row in samples)], [text]).rate


@pytest.fixture(scope="module")
def call(clips, join):
    """The two sides speak at once for most of it."""
    left, right = join(clips[:6])[0], np.pad(join(clips[6:])[0], (20_000, 0))
    length = max(len(left), len(right))
    return np.stack([np.pad(side, (0, length - len(side))) for side in (left, right)], axis=1)


@pytest.fixture
def talk(clips, join, tmp_path):
    recording, spans = join(clips[:4], 0.3)
    soundfile.write(tmp_path / "talk.wav", recording, 16000)
    return tmp_path / "talk.wav", list(zip(["Ana", "Bo Li", "Bo Li", "Ana"], spans, strict=True))


@pytest.mark.parametrize("name", ["tiny", pytest.param("small", marks=pytest.mark.slow)])
def test_each_side_of_a_call_is_written_under_its_speaker(samples, call, tmp_path, name):
    soundfile.write(tmp_path / "call.flac", call, 16000)
    result = asr.load(name).transcribe(tmp_path / "call.flac")
    assert wer(samples[:6], text_of(result, "left")) < 0.06
    assert wer(samples[6:], text_of(result, "right")) < 0.06
    assert result.duration == pytest.approx(len(call) / 16000)


def test_a_long_call_is_streamed_in_the_order_of_time(tiny, call, monkeypatch):
    monkeypatch.setattr("asr.transcription.jobs.SPARSE_SHARE", 1000)  # A chunk for each window
    updates = list(tiny.stream([np.tile(call, (3, 1))], language="en"))
    segments = [segment for update in updates for segment in update.segments]
    assert sum(bool(update.segments) for update in updates) > 1
    assert segments == sorted(updates[-1].transcript.segments, key=lambda own: own.start)


def test_one_room_in_stereo_is_written_once(tiny, samples, clips):
    result = tiny.transcribe(np.stack([clips[0], 0.6 * np.roll(clips[0], 9)], axis=1))
    assert wer(samples[:1], text_of(result, None)) == 0


def test_a_call_can_be_mixed_and_a_side_can_be_chosen(tiny, samples, call, tmp_path):
    soundfile.write(tmp_path / "call.wav", call, 16000)
    mixed = tiny.transcribe(tmp_path / "call.wav", mix_channels=True)
    assert {own.speaker for own in mixed.segments} == {None}
    assert wer(samples[6:], tiny.transcribe(Clip(tmp_path / "call.wav", channel=1)).text) < 0.06


def test_a_diarizers_turns_name_the_speakers(tiny, samples, talk, tmp_path):
    path, turns = talk
    result = tiny.transcribe(path, speakers=rttm(tmp_path / "any.rttm", turns, "renamed"))
    assert wer([samples[0], samples[3]], text_of(result, "Ana")) < 0.1
    assert wer(samples[1:3], text_of(result, "Bo Li")) < 0.1


def test_a_sentence_is_divided_where_the_speaker_changes(tiny, clips, tmp_path):
    words = tiny.transcribe(clips[0], word_timestamps=True).segments[0].words
    turns = [("A", (0, words[2].end)), ("B", (words[3].start, 9)), ("C", (0.2, 0.5))]
    result = tiny.transcribe(clips[0], speakers=rttm(tmp_path / "a.rttm", turns))
    assert [(own.speaker, len(own.text.split())) for own in result.segments] == [("A", 3), ("B", 3)]


def test_an_aligned_text_gets_speakers_too(tiny, samples, talk, tmp_path):
    path, turns = talk
    line = " ".join(row.text for row in samples[:4])
    result = asr.align(tiny, path, line, speakers=rttm(tmp_path / "a.rttm", turns))
    assert [own.speaker for own in result.segments] == ["Ana", "Bo Li", "Ana"]
    assert result.segments[0].text == samples[0].text


def test_no_recording_takes_the_turns_of_another(tiny, samples, talk, tmp_path):
    path, turns = talk
    sources = [path, samples[0].audio_filepath]
    known, other = tiny.transcribe_each(sources, speakers=rttm(tmp_path / "a.rttm", turns))
    assert known.segments[0].speaker == "Ana"
    assert "has no turns for sample-01, only for talk" in str(other)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n00:00:01,000 --> 00:00:02,000\nHello", "has no SPEAKER lines"),
        (";; note\nSPEAKER talk 1 soon 2 <NA> <NA> Ana <NA> <NA>", r"a\.rttm:2: a turn must read"),
        ("SPEAKER talk 1 1 1e300 <NA> <NA> Ana <NA> <NA>", "past the limit"),
    ],
)
def test_a_file_that_is_no_rttm_is_refused(tiny, clips, tmp_path, text, message):
    (tmp_path / "a.rttm").write_text(text)
    with pytest.raises(asr.AsrError, match=message):
        tiny.transcribe(clips[0], speakers=tmp_path / "a.rttm")

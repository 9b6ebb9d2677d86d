"""Whole recordings, under default settings, with Whisper and with a character model."""

import tracemalloc
from itertools import cycle, pairwise

import numpy as np
import pytest
import soundfile
import soxr

import asr
from asr.audio import DamagedAudioError, read_audio
from asr.transcription import decoding
from asr.transcription.chunking import plan_requests
from asr.transcription.options import Options, resolve_options


def cer(samples, text):
    return asr.score([" ".join(row.text for row in samples)], [text], metric="cer").rate


def words_of(result):
    return [word for segment in result.segments for word in segment.words]


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "gains"),
    [
        ("a.wav", 8000, "ULAW", [1]),
        ("a.wav", 96000, "PCM_24", [1] * 6),
        ("a.wav", 22050, "PCM_U8", [1]),
        ("-说 话.ogg", 48000, "OPUS", [1]),
        ("a.mp3", 44100, "MPEG_LAYER_III", [1, 1]),
        ("inverted.flac", 44100, "PCM_16", [1, -1]),
        ("one-sided.wav", 16000, "FLOAT", [0, 1]),
        ("faint.wav", 16000, "PCM_16", [10 ** (-45 / 20)]),
    ],
)
def test_the_words_are_the_same_however_they_are_stored(
    tiny, samples, clips, tmp_path, name, rate, subtype, gains
):
    sound = soxr.resample(0.9 * clips[0] / abs(clips[0]).max(), 16000, rate)
    soundfile.write(tmp_path / name, np.outer(sound, gains), rate, subtype)
    assert cer(samples[:1], tiny.transcribe(tmp_path / name).text) == 0


@pytest.mark.parametrize("length", [0, 1, 159, 400])
@pytest.mark.parametrize("vad", [True, False])
def test_next_to_no_audio_is_an_empty_transcript(either, clips, length, vad):
    assert either.transcribe(clips[0][8000 : 8000 + length], vad=vad).text == ""


@pytest.mark.parametrize("seconds", [3, 60])
def test_sound_that_is_not_speech_gets_no_text(either, sounds, seconds):
    results = either.transcribe_all([sound[: seconds * 16000] for sound in sounds.values()])
    assert [(result.text, result.missing) for result in results] == [("", ())] * len(sounds)


@pytest.mark.parametrize("between", ["silence", "music"])
def test_no_segment_reaches_over_two_minutes_without_speech(
    either, samples, clips, sounds, join, between
):
    recording, (first, _, last) = join([clips[0], np.tile(sounds[between], 2), clips[1]], 0.3)
    result = either.transcribe(recording)
    assert cer(samples[:2], result.text) < 0.2
    assert all(own.end < first[1] + 0.2 or own.start > last[0] - 0.2 for own in result.segments)


def test_music_does_not_reach_a_model_that_cannot_tell_it_from_speech(
    tiny_model, clips, sounds, join, monkeypatch
):
    real, windows = decoding.encode, []

    def encode(model, requests, options):
        windows.extend(request.window for request in requests)
        return real(model, requests, options)

    monkeypatch.setattr(decoding, "encode", encode)
    recording, (first, _, last) = join([clips[0], sounds["music"], clips[1]], 0.3)
    asr.load(tiny_model).transcribe(recording)
    assert windows
    assert all(own.end < first[1] + 1 or own.start > last[0] - 1 for own in windows)


def test_whisper_would_name_a_sound_where_nobody_speaks(tiny, clips, sounds):
    model, heard = tiny.model, [clips[0], sounds["music"][:48000], sounds["tones"][:48000]]
    batch = decoding.EncodedBatch(model, model.features(heard, ["sampled"] * 3), Options())
    speech, *others = batch.caption_probabilities(batch.likeliest_languages()[0])
    assert speech < 0.1 < 0.3 < min(others)


@pytest.fixture(scope="module")
def real_sounds(corpora):
    paths = [*corpora.glob("sounds/noise/*.opus"), *corpora.glob("sounds/music/*.ogg")]
    return [read_audio(path) for path in sorted(paths)]


@pytest.mark.slow
def test_at_most_one_real_sound_in_a_hundred_gets_text(either, real_sounds):
    results = either.transcribe_all(real_sounds)
    assert sum(bool(result.text) for result in results) <= len(real_sounds) / 100


@pytest.mark.slow
def test_the_default_model_writes_as_little_for_real_sounds_that_are_joined(real_sounds):
    result = asr.load().transcribe(np.concatenate(real_sounds))
    assert len(result.segments) <= len(real_sounds) / 100


@pytest.mark.slow
def test_speech_over_real_sounds_that_are_as_loud_is_kept(tiny, clips, real_sounds):
    mixes = []
    for clip, sound in zip(cycle(clips), real_sounds[::4]):
        padded = np.pad(clip, 16000)
        noise = np.resize(sound, len(padded))
        mixes.append((padded + noise * clip.std() / noise.std()) / 4)
    assert all(result.text for result in tiny.transcribe_all(mixes))


def test_the_detector_is_set_by_keywords(tiny, clips, join):
    recording, _ = join([clips[0], clips[1]], 3)

    def seconds(**options):
        options = resolve_options(tiny.model, options)
        requests = plan_requests(tiny.model, iter([recording]), options, 0, exact=False)
        return sum(request.window.seconds for request in requests)

    assert seconds(vad_speech_pad=0) < seconds(vad_speech_pad=0, vad_min_silence=4) - 2 < seconds()
    assert seconds(vad_speech_pad=0, vad_threshold=0.99) < seconds(vad_speech_pad=0)
    with pytest.raises(asr.AsrError, match="vad_threshold must be"):
        tiny.transcribe(recording, vad_threshold=50)


def test_speech_under_noise_is_not_dropped(tiny, clips):
    random = np.random.default_rng(0)
    padded = [np.pad(clip, 32000) for clip in clips]
    noisy = [
        sound + random.normal(0, clip.std() / 10 ** (5 / 20), len(sound))
        for clip, sound in zip(clips, padded, strict=True)
    ]
    for clip, result in zip(clips, tiny.transcribe_all(noisy, language="en"), strict=True):
        assert result.segments[-1].end - result.segments[0].start > 0.7 * len(clip) / 16000


def test_words_are_in_order_in_their_segments_and_on_their_speech(either, samples, clips, join):
    recording, spans = join(clips)
    result = either.transcribe(recording, word_timestamps=True)
    assert cer(samples, result.text) < 0.15
    assert len(result.segments) == len(spans)
    for segment, (start, end) in zip(result.segments, spans, strict=True):
        assert "".join(word.word for word in segment.words).strip() == segment.text
        assert (segment.start, segment.end) == (segment.words[0].start, segment.words[-1].end)
        assert (segment.start, segment.end) == pytest.approx((start, end), abs=0.4)
    assert all(0 < word.probability <= 1 and word.start <= word.end for word in words_of(result))
    assert all(word.end <= following.start for word, following in pairwise(words_of(result)))


@pytest.mark.slow
def test_an_hour_is_streamed_in_little_memory_and_does_not_drift(
    tiny, clips, tmp_path, monkeypatch
):
    rate, path = 11025, tmp_path / "hour.flac"
    speech = soxr.resample(clips[0], 16000, rate)
    with soundfile.SoundFile(path, "w", rate, 1) as file:
        for _ in range(7):
            file.write(np.pad(speech, (rate, 599 * rate - len(speech))))
    monkeypatch.setattr("asr.transcription.recognizer.POOL_CHUNKS", {"cpu": 1, "cuda": 1})
    tracemalloc.start()
    updates = list(tiny.stream([path], word_timestamps=True))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 0.2 * 4200 * 16000 * 4
    starts = np.array([word.start for word in words_of(updates[-1].transcript)]).reshape(7, -1)
    np.testing.assert_allclose(starts[-1] - 3600, starts[0], atol=0.1)
    # Text does not wait for the end of a recording, however little speech that has.
    assert updates[0].segments
    assert updates[0].seconds < 3000


@pytest.mark.slow
def test_a_recording_reads_the_same_again_and_among_others(either, clips, join):
    recording, _ = join(clips)
    alone = either.transcribe(recording)
    assert either.transcribe(recording) == alone
    assert either.transcribe_all([*clips, recording, *clips])[len(clips)].text == alone.text


def test_a_damaged_file_gives_its_segments_and_then_its_error(tiny, samples, clips, join, tmp_path):
    path = tmp_path / "cut.flac"
    soundfile.write(path, join(clips[:6])[0], 16000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    segments = tiny.segments(path)
    assert cer(samples[:1], next(segments).text) == 0
    with pytest.raises(DamagedAudioError, match=r"cut\.flac"):
        list(segments)

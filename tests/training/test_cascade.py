import shutil
from dataclasses import replace

import numpy as np
import pytest

import asr
from asr.families.loading import read_model
from asr.training import cascade

TRANSLATIONS = ["火車又誤點", "請關窗戶", "她買了麵包", "明天會下雨"]


@pytest.fixture(scope="module")
def checkpoint(samples, tiny_model, tmp_path_factory):
    """Only two of the translations come with audio."""
    folder = tmp_path_factory.mktemp("cascade")
    rows = [replace(row, translation=t) for row, t in zip(samples, TRANSLATIONS, strict=False)]
    lines = (f"{row.text}\t{row.translation}\n" for row in rows[2:])
    (folder / "pairs.tsv").write_text("text\ttranslation\n" + "".join(lines), "utf-8")
    settings = {"start_from": tiny_model, "epochs": 1, "optimizer.learning_rate": 0}
    settings |= {"task": "translate", "translator_epochs": 15}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(cascade.TRANSLATOR_SETTINGS, "model.width", 32)
        best = asr.train(
            rows[:2], folder / "run", valid=rows[:1], text=folder / "pairs.tsv", settings=settings
        )
    return shutil.move(best, tmp_path_factory.mktemp("moved"))


def test_pairs_with_no_audio_teach_the_translation(checkpoint, samples, clips):
    results = asr.load(checkpoint).transcribe_all(clips[:4])
    assert [result.text for result in results] == TRANSLATIONS
    heard = [result.segments[0].transcript for result in results]
    assert asr.score([row.text for row in samples[:4]], heard, "cer").rate < 0.2


def test_a_cascade_also_transcribes(checkpoint, samples, clips):
    assert asr.load(checkpoint).transcribe(clips[0], task="transcribe").text == samples[0].text


def test_a_long_recordings_translations_lie_over_their_speech(checkpoint, clips):
    recording = np.concatenate([np.pad(clip, (0, 5 * 16000 - len(clip))) for clip in clips[:4]])
    segments = asr.load(checkpoint).transcribe(recording, word_timestamps=True).segments
    assert [segment.start for segment in segments] == pytest.approx([0, 5, 10, 15], abs=0.6)
    assert all(s.start <= w.start <= w.end <= s.end for s in segments for w in s.words)


def test_a_damaged_translator_is_named(checkpoint, tmp_path):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    (copy / "translator.model.safetensors").write_bytes(b"x")
    with pytest.raises(asr.AsrError, match=r"translator\.model\.safetensors"):
        read_model(copy)


def test_a_cascade_aligns_transcripts_and_refuses_translations(checkpoint, samples, clips):
    model = asr.load(checkpoint)
    [segment] = asr.align(model, clips[0], samples[0].text).segments
    assert segment.match == "matched"
    assert all(word.letters for word in segment.words)
    with pytest.raises(asr.AsrError, match="aligns transcripts only"):
        asr.align(model, clips[0], TRANSLATIONS[0], task="translate")

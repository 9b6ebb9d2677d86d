import json
import shutil

import numpy as np
import pytest

import asr


@pytest.fixture(scope="module")
def model(tiny_model):
    return asr.load(tiny_model)


def texts(results):
    return [result.text for result in results]


@pytest.mark.parametrize("options", [{}, {"beam_size": 1}, {"ctc_weight": 0}, {"ctc_weight": 1}])
def test_a_model_trained_saved_and_loaded_writes_what_it_learned(model, samples, options):
    results = model.transcribe_all([row.audio_filepath for row in samples], **options)
    references = [row.text for row in samples]
    assert asr.score(references, texts(results), metric="cer", normalize="none").rate < 0.05
    assert results[0].language == "en"


def test_a_clips_text_is_the_same_alone_and_in_any_pool(tiny_model, clips, monkeypatch):
    model = asr.load(tiny_model, exact=True)
    unheard = [clip[::-1] for clip in clips]
    alone = [model.transcribe(clip).text for clip in unheard]
    assert texts(model.transcribe_all(unheard)) == alone
    monkeypatch.setattr("asr.transcription.recognizer.POOL_SECONDS", {"cpu": 7, "cuda": 7})
    assert texts(model.transcribe_all(unheard)) == alone


def test_sampling_follows_its_seed(model, clips):
    first, again, other = (
        model.transcribe(clips[0], temperature=5, seed=seed).text for seed in (1, 1, 2)
    )
    assert first == again != other


def test_a_bad_source_keeps_its_place_and_spares_the_others(model, clips, tmp_path):
    first, bad, last = model.transcribe_each([clips[0], tmp_path / "gone.wav", clips[1]])
    assert "gone.wav" in str(bad)
    assert texts([first, last]) == texts(model.transcribe_all(clips[:2]))
    with pytest.raises(asr.AsrError, match=r"gone\.wav"):
        model.transcribe(tmp_path / "gone.wav")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 3}, "did you mean beam_size"),
        ({"beam_size": 0}, "beam_size must be 1 or more"),
        ({"task": "translate"}, "cannot translate"),
    ],
)
def test_a_wrong_option_is_named(model, clips, options, message):
    with pytest.raises(asr.AsrError, match=message):
        model.transcribe(clips[0], **options)


def test_a_checkpoint_works_wherever_it_is_moved(tiny_model, model, clips, tmp_path):
    moved = shutil.copytree(tiny_model, tmp_path / "模型 copy")
    assert asr.load(moved).transcribe(clips[0]) == model.transcribe(clips[0])


def test_a_damaged_or_newer_checkpoint_is_refused_with_its_cause(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"torn")
    with pytest.raises(asr.AsrError, match="damaged"):
        asr.load(folder)
    (folder / "features.safetensors").unlink()
    with pytest.raises(asr.AsrError, match=r"features\.safetensors.*missing"):
        asr.load(folder)
    (folder / "config.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(asr.AsrError, match="upgrade asr"):
        asr.load(folder)


def test_a_misspelled_model_gets_a_suggestion():
    with pytest.raises(asr.AsrError, match="did you mean small"):
        asr.load("smal")


@pytest.mark.parametrize("is_sure", [True, False])
def test_a_long_recordings_first_window_comes_early_if_its_language_is_sure(
    clips, monkeypatch, is_sure
):
    monkeypatch.setattr("asr.transcription.recognizer.OPENING_SECONDS", 25)
    monkeypatch.setattr("asr.transcription.jobs.SURE_SHARE", 0.9 if is_sure else 1.1)
    whisper, recording = asr.load("tiny"), np.concatenate(clips + clips[::-1])
    first, last = whisper.stream([recording])
    assert bool(first.segments) == is_sure and first.seconds < 21
    assert first.segments + last.segments == last.transcript.segments
    _, unhurried = whisper.transcribe_all([clips[0], recording])
    assert asr.score(unhurried.text, last.transcript.text).rate < 0.03

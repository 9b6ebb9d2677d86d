import json
import shutil

import numpy as np
import pytest
import soundfile

import asr
from asr.audio import SAMPLE_RATE
from asr.text.cleaning import CleaningRules


@pytest.fixture(scope="module")
def recognizer(tiny_model):
    return asr.load(tiny_model)


@pytest.fixture
def rows(samples):
    return [{"audio_filepath": row.audio_filepath, "text": row.text} for row in samples[:2]]


def test_rows_and_a_loaded_model_give_what_a_manifest_and_a_name_do(
    recognizer, tiny_model, samples, manifest, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    counts = []
    result = asr.evaluate(recognizer, iter(samples), progress=lambda *count: counts.append(count))
    texts = [own.text for own in recognizer.transcribe_all([row.clip for row in samples])]
    assert result.hypotheses == [row["pred_text"] for row in result.rows] == texts
    assert result.scores["cer"] == asr.score([row.text for row in samples], texts, "cer")
    assert result.to_json() == asr.evaluate(tiny_model, manifest, threads=1).to_json()
    assert counts == [(done, len(samples)) for done in range(len(samples) + 1)]
    assert str(result).startswith("WER") and not result.problems and not list(tmp_path.iterdir())


def test_a_row_is_read_from_its_own_channel_and_offset(recognizer, samples, clips, tmp_path):
    sound = np.zeros((SAMPLE_RATE + max(map(len, clips[:2])), 2))
    rows = []
    for channel, clip in enumerate(clips[:2]):
        sound[SAMPLE_RATE : SAMPLE_RATE + len(clip), channel] = clip
        span = {"offset": 1, "duration": len(clip) / SAMPLE_RATE, "channel": channel}
        rows.append({"audio_filepath": tmp_path / "call.wav", "text": "a", **span})
    soundfile.write(tmp_path / "call.wav", sound, SAMPLE_RATE, "FLOAT")
    alone = [own.text for own in recognizer.transcribe_all(clips[:2])]
    assert asr.evaluate(recognizer, rows).hypotheses == alone and alone[0] != alone[1]


def test_rows_with_problems_are_named_and_keep_their_place(recognizer, rows):
    lost = {"audio_filepath": "absent.wav", "text": "three lost words"}
    result = asr.evaluate(recognizer, [lost, {**rows[0], "text": None}, "junk", rows[1]])
    causes = [(problem.origin, problem.cause) for problem in result.problems]
    assert causes == [
        ("row 1", "unreadable audio"),
        ("row 2", "no text"),
        ("row 3", "malformed row"),
    ]
    assert [bool(row["pred_text"]) for row in result.rows] == [False, True, False, True]
    assert result.references == [lost["text"], rows[1]["text"]]
    assert result.scores["wer"].deletions >= 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["0 de", "1 None", "2 fr", "3 de", "4 None"]),
        ({"language": "en"}, ["0 en", "1 en", "2 en", "3 en", "4 en"]),
    ],
)
def test_a_row_is_decoded_in_its_own_language_unless_one_is_given(
    scripted_model, options, expected
):
    rows = [
        {"audio_filepath": f"{number}.wav", "text": "a", "language": language}
        for number, language in enumerate(["de", "nan", "fr", "de", None])
    ]
    model = scripted_model(lambda clip, language: f"{clip.path.stem} {language}")
    assert asr.evaluate(model, rows, **options).hypotheses == expected


def test_another_model_is_refused_before_it_loads(recognizer, tiny_model, rows, tmp_path):
    output = tmp_path / "results"
    asr.evaluate(recognizer, rows, output)
    asr.evaluate(tiny_model, rows, output, metrics="cer")
    written = (output / "hypotheses.jsonl").read_bytes()
    with pytest.raises(asr.AsrError, match="is from another job"):
        asr.evaluate(tmp_path / "would-not-load", rows, output)
    with pytest.raises(asr.AsrError, match="is from another job"):
        asr.evaluate(recognizer, rows[:1], output)
    assert (output / "hypotheses.jsonl").read_bytes() == written


def test_new_weights_in_the_same_folder_are_another_model(recognizer, rows, tmp_path):
    model = shutil.copytree(recognizer.folder, tmp_path / "model")
    asr.evaluate(model, rows, tmp_path / "results")
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(asr.AsrError, match="is from another job"):
        asr.evaluate(model, rows, tmp_path / "results")


def test_corrected_hypotheses_are_kept_until_overwrite(recognizer, rows, tmp_path):
    asr.evaluate(recognizer, rows, tmp_path)
    (tmp_path / "hypotheses.jsonl").write_text("corrected")
    with pytest.raises(asr.AsrError, match="has been edited"):
        asr.evaluate(recognizer, rows, tmp_path)
    result = asr.evaluate(recognizer, rows, tmp_path, overwrite=True)
    lines = (tmp_path / "hypotheses.jsonl").read_text("utf-8").splitlines()
    assert list(map(json.loads, lines)) == result.rows


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"output": "."}, "hypotheses.jsonl: is an input"),
        ({"report": "a.wav"}, "a.wav: is an input"),
        ({"output": "a.wav/results"}, "cannot be written"),
        ({"output": "new", "report": "new/hypotheses.jsonl"}, "two outputs"),
    ],
)
def test_a_bad_output_is_refused_before_the_model_loads(tmp_path, monkeypatch, outputs, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_text("sound")
    (tmp_path / "hypotheses.jsonl").write_text('{"audio_filepath": "a.wav", "text": "a"}')
    with pytest.raises(asr.AsrError, match=message):
        asr.evaluate("would-not-load", "hypotheses.jsonl", overwrite=True, **outputs)


def test_a_models_cleaning_rules_apply_to_raw_references(tiny_model, samples, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    CleaningRules(replace=(("3", "e"),)).save(model)
    heard = asr.load(model).transcribe(samples[0].clip).text
    rows = [{"audio_filepath": samples[0].audio_filepath, "text": heard.replace("e", "3")}]
    result = asr.evaluate(model, rows, tmp_path / "out")
    assert (result.scores["cer"].rate, result.scores["cer"].normalizer) == (0, "basic+cleaning")
    assert asr.score_files(tmp_path / "out/hypotheses.jsonl").to_json() == result.to_json()
    assert asr.evaluate(model, rows, cleaning=False).scores["cer"].rate > 0

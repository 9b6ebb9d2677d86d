"""What Python users rely on: sources, results, help, and a host that is left as it was."""

import io
import math
import pydoc
import subprocess
import sys
from statistics import fmean

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers

import asr
from asr.families.hub import find_model


def run_script(folder, source):
    (folder / "script.py").write_text(source)
    done = subprocess.run([sys.executable, folder / "script.py"], capture_output=True, timeout=240)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_samples_in_any_form_give_the_same_words(tiny, samples, clips):
    clip, file = clips[0], io.BytesIO()
    fast, whole = soxr.resample(clip, 16000, 44100), (clip * 32767).astype(np.int16)
    soundfile.write(file, fast, 44100, format="WAV")
    sources = [clip * 32767, whole, np.stack([clip, clip]), torch.tensor(clip), file.getvalue()]
    results = tiny.transcribe_all([*sources, file, {"array": fast, "sampling_rate": 44100}])
    results.append(tiny.transcribe(fast, sample_rate=44100))
    assert [result.text for result in results] == [samples[0].text] * 8


def test_an_n_best_list_starts_with_the_text_and_has_no_repeats(either, clips):
    [segment] = either.transcribe(clips[0], n_best=4).segments
    texts = [own.text for own in segment.alternatives]
    assert texts[0] == segment.text
    assert 1 < len(set(texts)) == len(texts) <= 4
    assert all(own.score < 0 for own in segment.alternatives)
    assert not either.transcribe(clips[0]).segments[0].alternatives


def test_confidence_follows_the_words_and_falls_in_noise(tiny, clips):
    [clear] = tiny.transcribe(clips[2], word_timestamps=True).segments
    logs = [math.log(word.probability) for word in clear.words]
    assert clear.confidence == pytest.approx(math.exp(fmean(logs)))
    noise = np.random.default_rng(0).normal(0, 1.5 * clips[2].std(), len(clips[2]))
    noisy = tiny.transcribe(clips[2] + noise, language="en", vad=False)
    assert noisy.segments[0].confidence < clear.confidence - 0.1


def test_the_encoders_output_is_that_of_transformers(clips):
    folder = find_model("tiny")
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    features = extractor(clips[0], sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        expected = transformers.WhisperModel.from_pretrained(folder).encoder(features)[0]
    ours = asr.load(folder, device="cpu", exact=True).encode(clips[0])
    torch.testing.assert_close(
        ours, expected[0, : math.ceil(len(clips[0]) / 320)], atol=0.02, rtol=0
    )


def test_a_long_recording_is_encoded_on_one_clock(either, clips):
    recording = np.concatenate([*clips, *clips])
    frames = len(either.encode(recording))
    assert frames * either.frame_seconds == pytest.approx(len(recording) / 16000, abs=0.06)


def test_float32_changes_the_precision_alone(tiny, samples, clips):
    model = asr.load("tiny", precision="float32")
    assert {weight.dtype for weight in model.model.network.parameters()} == {torch.float32}
    assert model.model.padded_length(16000, "sampled") < model.model.padded_length(16000, "full")
    assert model.transcribe(np.pad(clips[0], 80000)).text == samples[0].text
    with pytest.raises(asr.AsrError, match="precision must be"):
        asr.load("tiny", precision="int4")


def test_batches_on_two_workers_come_back_in_order(samples, clips):
    results = asr.load("tiny", threads=2).transcribe_all(clips[:6], language="en")
    assert asr.score([row.text for row in samples[:6]], [own.text for own in results]).rate < 0.03


def test_help_shows_each_option_with_its_type_and_meaning():
    page = pydoc.plain(pydoc.render_doc(asr.Recognizer.transcribe))
    assert "word_timestamps: bool = False" in page
    assert "n_best: Above 1" in page
    assert "**options" not in page


@pytest.mark.parametrize("option", [{"beam_size": 100_000}, {"seed": 10**30}, {"n_best": 10**6}])
def test_an_option_past_its_limit_is_refused(tiny, clips, option):
    with pytest.raises(asr.AsrError, match="at most"):
        tiny.transcribe(clips[0], **option)


@pytest.mark.slow
def test_a_call_leaves_its_host_as_it_was(samples, tmp_path):
    source = f"""
import ctypes, os, random
import numpy, torch
import asr.alignment.aligner

def state():
    return (
        dict(os.environ), random.getstate(), numpy.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled(),
        torch.backends.cudnn.allow_tf32, torch.get_default_dtype(),
    )

torch.set_num_threads(2)
before = state()
ctypes.CDLL = None  # Through it, the allocator could be tuned.
for options in [{{}}, {{"exact": True, "threads": 1}}]:
    model = asr.load("tiny", **options)
    assert state() == before
    for update in model.stream([{samples[0].audio_filepath!r}] * 6, temperature=0.1):
        assert state() == before
    asr.align(model, {samples[0].audio_filepath!r}, {samples[0].text!r})
    assert state() == before
"""
    run_script(tmp_path, source)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_can_use_a_model_that_has_run_on_two_threads(samples, tmp_path, method):
    source = f"""
import multiprocessing
import asr

def text(path):
    return model.transcribe(path).text

if __name__ == "__main__":
    paths = {[row.audio_filepath for row in samples[:2]]!r}
    model = asr.load("tiny", device="cpu", threads=2)
    model.transcribe_all(paths * 3)
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        texts = [result.text for result in pool.map(model.transcribe, paths)]
        assert {method!r} == "spawn" or pool.map(text, paths) == texts
    print(*texts, sep="\\n")
"""
    assert run_script(tmp_path, source).splitlines() == [row.text for row in samples[:2]]


@pytest.mark.slow
def test_transcribing_does_not_import_torchs_compiler(tiny_model, samples):
    """That would add seconds to every command."""
    code = (
        f"import sys, asr\nfor name in 'tiny', {str(tiny_model)!r}:\n"
        f"    asr.load(name, device='cpu').transcribe({samples[0].audio_filepath!r})\n"
        "sys.exit('torch._dynamo' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

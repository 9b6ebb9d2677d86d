import importlib.metadata

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from asr.vad.frames import FRAME_LENGTH
from asr.vad.options import DEFAULT_VAD
from asr.vad.silero import (
    MARGIN,
    SHORT_MEMORY_FRAMES,
    STEP_LENGTH,
    CausalDetector,
    VoiceDetector,
    speech_probabilities,
)


def step_by_step(blocks):
    [samples], detector = blocks, CausalDetector()
    steps = np.pad(samples, (0, -len(samples) % STEP_LENGTH), "edge").reshape(-1, STEP_LENGTH)
    heard = np.concatenate(
        [detector.step_all([(detector, step, DEFAULT_VAD)])[0] for step in steps]
    )
    return heard[: -(-len(samples) // FRAME_LENGTH)]


either_way = pytest.mark.parametrize("detect", [speech_probabilities, step_by_step])


def test_probabilities_equal_those_of_sileros_own_model(clips):
    path = importlib.metadata.distribution("silero-vad").locate_file(
        "silero_vad/data/silero_vad.onnx"
    )
    theirs = onnxruntime.InferenceSession(path)
    samples = np.concatenate(clips)
    frames = torch.from_numpy(samples).split(FRAME_LENGTH)[: 24 * SHORT_MEMORY_FRAMES]
    heard, state, expected = F.pad(torch.cat(frames), (MARGIN, 0)), np.zeros((2, 1, 128), "f"), []
    for frame in heard.unfold(0, MARGIN + FRAME_LENGTH, FRAME_LENGTH).numpy():
        inputs = {"input": frame[None], "state": state, "sr": np.array(16000)}
        probability, state = theirs.run(None, inputs)
        expected.append(probability.item())
    ours, _ = VoiceDetector()(heard, None)
    np.testing.assert_allclose(ours[0].detach(), expected, atol=1e-3)


def test_a_stream_is_heard_as_a_recording_is(clips):
    recording = np.concatenate([np.pad(clip, (0, 8000)) for clip in clips[:6]])
    assert np.abs(step_by_step([recording]) - speech_probabilities([recording])).mean() < 0.02


@either_way
@pytest.mark.parametrize("pause", [0, 10])
def test_a_word_said_over_and_over_is_still_heard(clips, pause, detect):
    word = np.pad(clips[0][3000 : 3000 + 14 * FRAME_LENGTH], (0, pause * FRAME_LENGTH))
    heard = detect([np.tile(word, 60)]).reshape(60, -1).max(1)
    assert heard.min() > 0.8


@either_way
def test_a_faint_speaker_is_heard_beside_a_loud_one_and_over_an_offset(clips, detect):
    loud, faint = (
        clip * level / abs(clip).max() for clip, level in zip(clips, [0.8, 0.003], strict=False)
    )
    recording = np.concatenate([loud, np.zeros(16000, np.float32), faint]) + 0.2
    assert (detect([recording])[-len(faint) // FRAME_LENGTH :] > 0.5).mean() > 0.7

import importlib.metadata

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from asr.vad.frames import FRAME_LENGTH
from asr.vad.silero import MARGIN, SHORT_MEMORY_FRAMES, VoiceDetector, speech_probabilities


@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
def test_probabilities_equal_those_of_sileros_own_model(clips):
    path = importlib.metadata.distribution("silero-vad").locate_file(
        "silero_vad/data/silero_vad.jit"
    )
    theirs = torch.jit.load(str(path))
    samples = np.concatenate(clips)
    frames = torch.from_numpy(samples).split(FRAME_LENGTH)[: 24 * SHORT_MEMORY_FRAMES]
    expected = [theirs(frame, 16000).item() for frame in frames]
    ours, _ = VoiceDetector()(F.pad(torch.cat(frames), (MARGIN, 0)), None)
    np.testing.assert_allclose(ours[0].detach(), expected, atol=1e-3)


@pytest.mark.parametrize("pause", [0, 10])
def test_a_word_said_over_and_over_is_still_heard(clips, pause):
    word = np.pad(clips[0][3000 : 3000 + 14 * FRAME_LENGTH], (0, pause * FRAME_LENGTH))
    heard = speech_probabilities([np.tile(word, 60)]).reshape(60, -1).max(1)
    assert heard.min() > 0.8


def test_a_faint_speaker_is_heard_beside_a_loud_one_and_over_an_offset(clips):
    loud, faint = (
        clip * level / abs(clip).max() for clip, level in zip(clips, [0.8, 0.003], strict=False)
    )
    recording = np.concatenate([loud, np.zeros(16000, np.float32), faint]) + 0.2
    assert (speech_probabilities([recording])[-len(faint) // FRAME_LENGTH :] > 0.5).mean() > 0.7

import importlib.metadata

import numpy as np
import pytest
import torch

from asr.voice import FRAME_LENGTH, speech_probabilities


@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
def test_probabilities_equal_those_of_sileros_own_model(clips):
    path = importlib.metadata.distribution("silero-vad").locate_file(
        "silero_vad/data/silero_vad.jit"
    )
    theirs = torch.jit.load(str(path))
    samples = np.concatenate(clips)
    frames = torch.from_numpy(samples).split(FRAME_LENGTH)[:-1]
    expected = [theirs(frame, 16000).item() for frame in frames]
    ours = speech_probabilities(np.array_split(samples, 7))
    np.testing.assert_allclose(ours[:-1], expected, atol=1e-3)

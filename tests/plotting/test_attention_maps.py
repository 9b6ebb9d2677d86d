import numpy as np
import pytest
import torch
import transformers

import asr
from asr.families.hub import find_model
from asr.plotting.attention_maps import attention_maps


@pytest.fixture(scope="module")
def case(samples, clips):
    model, folder = asr.load("tiny", device="cpu", exact=True).model, find_model("tiny")
    tokens = model.tokenizer.prompt("en", "transcribe") + model.tokenizer.encode(samples[0].text)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    features = extractor(clips[0], sampling_rate=16000, return_tensors="pt").input_features
    oracle = transformers.WhisperModel.from_pretrained(folder, attn_implementation="eager")
    with torch.no_grad():
        seen = oracle(features, decoder_input_ids=torch.tensor([tokens]), output_attentions=True)
    return model, tokens, seen


@pytest.mark.parametrize("kind", ["encoder", "decoder", "cross"])
def test_the_weights_are_those_of_transformers(case, clips, kind):
    model, tokens, seen = case
    frames, layers = 99, [0, 3]  # The clip lasts 1.98 s.
    rows = frames if kind == "encoder" else len(tokens)
    columns = len(tokens) if kind == "decoder" else frames
    ours = attention_maps(model, clips[0], tokens, kind, layers)
    theirs = [seen[f"{kind}_attentions"][layer][0, :, :rows, :columns] for layer in layers]
    np.testing.assert_allclose(torch.stack(ours), torch.stack(theirs), atol=1e-3)

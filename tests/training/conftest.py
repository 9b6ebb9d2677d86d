import shutil

import pytest
import torch
import transformers

from asr.families.hub import find_model


@pytest.fixture(scope="session")
def small_whisper(tmp_path_factory):
    """Whisper's vocabulary and settings around a few random weights."""
    folder, published = tmp_path_factory.mktemp("whisper"), find_model("tiny")
    config = transformers.WhisperConfig.from_pretrained(published)
    config.d_model = config.encoder_ffn_dim = config.decoder_ffn_dim = 16
    config.encoder_attention_heads = config.decoder_attention_heads = 1
    config.encoder_layers = config.decoder_layers = 2
    torch.manual_seed(0)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    for name in ("tokenizer.json", "preprocessor_config.json"):
        shutil.copy(published / name, folder)
    generation = transformers.GenerationConfig.from_pretrained(published)
    generation.alignment_heads = [[1, 0]]
    generation.save_pretrained(folder)
    return folder

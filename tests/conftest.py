import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch

import asr
from asr.audio import read_audio
from asr.corpus.manifest import read_manifest
from asr.model.config import ModelConfig
from asr.model.network import Network
from asr.text.ngram import NgramModel

MANIFEST = Path(__file__).parents[1] / "data" / "samples.jsonl"
TINY_SHAPE = {
    "width": 48,
    "heads": 2,
    "feed_forward": 96,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "subsampling_channels": 8,
}
NO_AUGMENTATION = {"speed": 0, "tempo": 0, "frequency_masks": 0, "time_masks_per_second": 0}


def pytest_configure(config):
    """What is measured of a model is measured anew, and stays out of the user's cache."""
    folder = TemporaryDirectory()
    os.environ["HF_ASSETS_CACHE"] = folder.name
    config.add_cleanup(folder.cleanup)
    if hasattr(config, "workerinput"):  # pytest-xdist has a process on each core.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def manifest():
    return MANIFEST


@pytest.fixture(scope="session")
def samples():
    return read_manifest(MANIFEST)[0]


@pytest.fixture(scope="session")
def clips(samples):
    return [read_audio(sample.clip) for sample in samples]


@pytest.fixture(scope="session")
def three_utterances(clips):
    """With a pause after each but the last, and exact in 16 bits."""
    joined = np.concatenate([np.pad(clip, (24_000, 0)) for clip in clips[:3]])
    return np.round(joined * 32767).astype(np.float32) / 32768


@pytest.fixture(scope="session")
def corpora():
    if "ASR_CORPORA" not in os.environ:
        pytest.skip("ASR_CORPORA does not name a folder of real speech")
    return Path(os.environ["ASR_CORPORA"])


@pytest.fixture(scope="session")
def tiny_settings():
    """Makes settings under which a very small model learns the samples by heart."""

    def make(model=(), **settings):
        return {
            "model": {**TINY_SHAPE, "dropout": 0.0, **dict(model)},
            "augmentation": NO_AUGMENTATION,
            "optimizer": {"learning_rate": 0.01},
            "batch_seconds": 10,
            "ctc_weight": 0.5,
            "keep_checkpoints": 0,
            "tune_search": False,
            **settings,
        }

    return make


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, tiny_settings):
    output = tmp_path_factory.mktemp("run")
    return asr.train(MANIFEST, output, valid=MANIFEST, settings=tiny_settings(epochs=60))


@pytest.fixture(scope="session", params=["attention", "transducer"])
def streaming_model(request, tmp_path_factory, tiny_settings):
    settings = tiny_settings({"streaming": True, "decoder": request.param}, epochs=80)
    return asr.train(MANIFEST, tmp_path_factory.mktemp("run"), valid=MANIFEST, settings=settings)


@pytest.fixture(scope="session")
def torchaudio():
    try:
        import torchaudio
    except (ImportError, OSError) as error:  # PyPI's build does not load beside a CPU-only torch.
        if os.environ.get("CI"):
            raise
        pytest.skip(f"torchaudio cannot be imported: {error}")
    return torchaudio


@pytest.fixture
def random_network():
    """Makes an untrained network that reads 20 mels and writes 6 tokens."""

    def make(**changes):
        torch.manual_seed(0)
        config = ModelConfig(**{**TINY_SHAPE, "encoder_layers": 2, "decoder_layers": 2, **changes})
        return Network(config, mels=20, vocabulary_size=6).eval().requires_grad_(False)

    return make


@pytest.fixture
def arpa_file(tmp_path):
    """Writes the n-gram of some sentences, each a list of symbols, as an ARPA file."""

    def write(sentences, order=3, name="lm.arpa"):
        model, grams, sections = NgramModel.estimate(sentences, order), [()], {}
        for node, key in enumerate(model.keys[1:].tolist(), start=1):
            context, symbol = divmod(key, len(model.symbols))
            grams.append(gram := (*grams[context], model.symbols[symbol]))
            log_prob, backoff = np.array([model.log_probs[node], model.backoffs[node]]) / np.log(10)
            sections.setdefault(len(gram), []).append(f"{log_prob}\t{' '.join(gram)}\t{backoff}")
        lines = ["\\data\\", *(f"ngram {n}={len(rows)}" for n, rows in sections.items())]
        for n, rows in sections.items():
            lines += ["", f"\\{n}-grams:", *rows]
        (tmp_path / name).write_text("\n".join([*lines, "", "\\end\\", ""]), encoding="utf-8")
        return tmp_path / name

    return write

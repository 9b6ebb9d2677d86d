import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers

import asr
from asr.families.hub import find_model


class Folder:
    """A model's folder, to be changed into one of the forms in which people publish them."""

    def __init__(self, path):
        self.path = path

    def without(self, *patterns):
        for pattern in patterns:
            for path in self.path.glob(pattern):
                path.unlink()
        return self

    def write(self, name, content):
        self.without(name)  # It may be a link into the cache.
        (self.path / name).write_bytes(content)
        return self

    def read(self, name):
        return json.loads((self.path / name).read_bytes())

    def edit(self, name, *dropped, **changes):
        table = {key: value for key, value in self.read(name).items() if key not in dropped}
        return self.write(name, json.dumps(table | changes).encode())

    def weights(self):
        return safetensors.torch.load_file(self.path / "model.safetensors")

    def store(self, weights, *names):
        """Replace the weights, divided among these files."""
        self.without("model.safetensors")
        names = names or ["model.safetensors"]
        homes = {key: names[index % len(names)] for index, key in enumerate(weights)}
        for name in names:
            part = {key: weights[key] for key in weights if homes[key] == name}
            if name.endswith(".bin"):
                torch.save(part, self.path / name)
            else:
                safetensors.torch.save_file(part, self.path / name, {"format": "pt"})
        if names[1:]:
            whole = names[0].partition("-")[0] + "." + names[0].rpartition(".")[2]
            index = {"metadata": {}, "weight_map": homes}
            self.write(f"{whole}.index.json", json.dumps(index).encode())
        return self


@pytest.fixture
def copy_of(tmp_path):
    """Makes a folder of links to the files of a model."""

    def make(model, name="copy"):
        (tmp_path / name).mkdir(parents=True)
        for path in find_model(model).iterdir():
            (tmp_path / name / path.name).symlink_to(path)
        return Folder(tmp_path / name)

    return make


@pytest.fixture(scope="session")
def random_whisper(tmp_path_factory):
    """Makes a very small Whisper with random weights, and all of tiny's other files."""

    def make(**changes):
        folder, published = tmp_path_factory.mktemp("random"), find_model("tiny")
        shape = {"d_model": 12, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "init_std": 0.3}
        config = json.loads((published / "config.json").read_bytes()) | shape | changes
        torch.manual_seed(0)
        model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**config))
        model.generation_config = transformers.GenerationConfig()
        for name in ("max_length", "suppress_tokens", "begin_suppress_tokens"):
            vars(model.config).pop(name, None)
        model.save_pretrained(folder)
        for path in published.glob("*.[jt]*"):
            if path.name != "config.json":
                shutil.copyfile(path, folder / path.name)
        return folder

    return make


@pytest.fixture(scope="session")
def miniature(random_whisper):
    return random_whisper()


@pytest.fixture(scope="session")
def our_text():
    def transcribe(folder, clip, **options):
        return asr.load(folder, device="cpu", exact=True).transcribe(clip, **options).text

    return transcribe


@pytest.fixture(scope="session")
def their_text():
    def transcribe(folder, clip, **options):
        model = transformers.WhisperForConditionalGeneration.from_pretrained(
            folder, dtype=torch.float32
        )
        processor = transformers.WhisperProcessor.from_pretrained(folder)
        features = processor(clip, sampling_rate=16000, return_tensors="pt").input_features
        tokens = model.generate(features, **options)
        return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()

    return transcribe

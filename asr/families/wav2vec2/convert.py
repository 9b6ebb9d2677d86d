"""From wav2vec 2.0 in the Hugging Face layout to our classes."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from torch import Tensor

from asr import limits
from asr.audio import SAMPLE_RATE
from asr.config import Count, PositiveCount, Range
from asr.errors import AsrError
from asr.families import files
from asr.families.base import SpeechModel
from asr.families.hub import find_file
from asr.families.wav2vec2.tokenizer import CtcTokenizer, Vocabularies
from asr.features import Waveform
from asr.model.config import Layers, ModelConfig
from asr.model.empty import without_weights
from asr.model.network import Network
from asr.model.waveform import WaveformConfig, WaveformEncoder

logger = logging.getLogger(__name__)

# It learned from utterances of up to about this length, and most were far shorter.
WINDOW_SECONDS, QUICK_WINDOW_SECONDS = 36.0, 15.0
KEPT_ADAPTERS = 16  # Each is about 9 MB.

# Patterns for the names of published weights, and ours. They are replaced in this order.
NAMES = {
    r"^(wav2vec2|hubert)\.": "",
    r"^feature_extractor\.conv_layers\.0\.conv": "encoder.convolutions.first",
    r"^feature_extractor\.conv_layers\.(\d+)\.layer_norm": r"encoder.convolutions.norms.\1",
    r"^feature_projection\.layer_norm": "encoder.projection_norm",
    r"^feature_projection": "encoder",
    r"pos_conv_embed\.conv": "positions",
    r"parametrizations\.weight\.original0": "weight_g",
    r"parametrizations\.weight\.original1": "weight_v",
    r"^encoder\.layer_norm": "encoder.norm",
    r"^encoder\.layers\.(\d+)\.adapter_layer": r"encoder.adapters.\1",
    r"^encoder\.layers": "encoder.blocks",
    r"linear_1": "layer.expand",
    r"linear_2": "layer.output",
    r"final_layer_norm": "feed_forward.norm",
    r"layer_norm": "attention.norm",
    r"attention\.out_proj": "attention.layer.output",
    r"intermediate_dense": "layer.expand",
    r"output_dense": "layer.output",
    r"^lm_head": "ctc_head.projection",
}


@dataclass(frozen=True)
class Wav2Vec2Config:
    """What is read of config.json, with transformers' defaults."""

    hidden_size: Annotated[int, Range(1, limits.MODEL_WIDTH)] = 768
    num_hidden_layers: Layers = 12
    num_attention_heads: PositiveCount = 12
    intermediate_size: PositiveCount = 3072
    hidden_act: Literal["gelu", "relu"] = "gelu"
    do_stable_layer_norm: bool = False
    layer_norm_eps: float = 1e-5
    conv_dim: tuple[PositiveCount, ...] = (512,) * 7
    conv_kernel: tuple[PositiveCount, ...] = (10, 3, 3, 3, 3, 2, 2)
    conv_stride: tuple[PositiveCount, ...] = (5, 2, 2, 2, 2, 2, 2)
    conv_bias: bool = False
    feat_extract_norm: Literal["group", "layer"] = "group"
    feat_extract_activation: Literal["gelu"] = "gelu"
    feat_proj_layer_norm: bool = True
    num_conv_pos_embeddings: PositiveCount = 128
    num_conv_pos_embedding_groups: PositiveCount = 16
    adapter_attn_dim: Count = 0


@dataclass(frozen=True)
class PreprocessorConfig:
    do_normalize: bool = True
    sampling_rate: int = SAMPLE_RATE


@dataclass(frozen=True)
class Wav2Vec2Model(SpeechModel):
    tokenizer: CtcTokenizer
    _adapted: dict[str, Self] = field(default_factory=dict, init=False, repr=False)

    @property
    def quick_window_seconds(self) -> float:
        return QUICK_WINDOW_SECONDS

    def for_language(self, language: str | None) -> Self:
        """MMS has adapters and a head for each language. All else is shared with this model."""
        if not language or language == self.language or language not in self.tokenizer.languages:
            return self
        if (model := self._adapted.get(language)) is None:
            if len(self._adapted) >= KEPT_ADAPTERS:
                self._adapted.clear()
            model = self._adapted[language] = self._with_adapter(language)
        return model

    def _with_adapter(self, language: str) -> Self:
        vocabularies = self.tokenizer.vocabularies
        weights = _read_adapter(vocabularies.path.parent, language)
        old = self.network.encoder
        assert isinstance(old, WaveformEncoder)
        network = _empty_network(self.network.config, old.convolutions.config, weights)
        shapes = {name: shape for name, shape in _shapes(network).items() if _is_adapted(name)}
        files.check_shapes(weights, shapes, vocabularies.path.parent)
        placed = {
            name: weight.to(self.device, self.network.dtype) for name, weight in weights.items()
        }
        network.requires_grad_(False).eval().load_state_dict(placed, strict=False, assign=True)
        for name, part in old.named_children():
            if name != "adapters":
                network.encoder.add_module(name, part)
        tokenizer = CtcTokenizer(vocabularies, language, network.vocabulary_size)
        return replace(self, network=network, tokenizer=tokenizer, language=language)


def load_wav2vec2(folder: Path) -> Wav2Vec2Model:
    config = _checked_config(files.read_json(path := folder / "config.json"), path)
    front_end = _front_end(files.preprocessor_table(folder), folder)
    weights = read_weights(folder)
    if "ctc_head.projection.weight" not in weights:
        raise AsrError(
            f"{folder}: has no CTC head, so it writes no text; use a model that was fine-tuned "
            "from it for speech recognition, or train one with `asr train --from`"
        )
    vocabularies = Vocabularies.read(folder)
    language = vocabularies.default_language
    if len(vocabularies.by_language) > 1:
        logger.info(f"This model cannot detect a language. Unless told one, it writes {language}.")
        if _adapter_file(folder, language).exists():
            weights |= _read_adapter(folder, language)
    network = _empty_network(*_shape_of(config), weights)
    files.check_shapes(weights, _shapes(network), folder)
    return Wav2Vec2Model(
        front_end,
        network.with_weights(weights),
        CtcTokenizer(vocabularies, language, network.vocabulary_size),
        WINDOW_SECONDS,
        language,
    )


def read_weights(folder: Path) -> dict[str, Tensor]:
    config = files.read_config(Wav2Vec2Config(), folder / "config.json")
    return _our_weights(files.read_weights(folder), config.feat_extract_norm)


def empty_encoder(
    published: Mapping[str, Any], preprocessor: Mapping[str, Any], path: Path
) -> tuple[Waveform, Network]:
    blocks, waveform = _shape_of(_checked_config(published, path))
    network = _empty_network(replace(blocks, ctc_outputs=0), waveform, {})
    return _front_end(preprocessor, path.parent), network


def _checked_config(published: Mapping[str, Any], path: Path) -> Wav2Vec2Config:
    config = files.checked(Wav2Vec2Config(), published, path)
    width = config.hidden_size
    if width % config.num_attention_heads or width % config.num_conv_pos_embedding_groups:
        fault = "hidden_size must be a multiple of the heads and of the positions' groups"
    elif not len(config.conv_dim) == len(config.conv_kernel) == len(config.conv_stride) > 0:
        fault = "conv_dim, conv_kernel and conv_stride must be of one length"
    elif config.layer_norm_eps != Wav2Vec2Config.layer_norm_eps:
        fault = f"only a layer_norm_eps of {Wav2Vec2Config.layer_norm_eps} is supported"
    else:
        return config
    raise AsrError(f"{path}: {fault}; correct it, or {files.remedy(path)}")


def _front_end(table: Mapping[str, Any], folder: Path) -> Waveform:
    config = files.checked(PreprocessorConfig(), table, folder / "preprocessor_config.json")
    if config.sampling_rate != SAMPLE_RATE:
        raise AsrError(
            f"{folder}: reads audio at {config.sampling_rate:,} Hz, and only models for "
            f"{SAMPLE_RATE:,} Hz are supported"
        )
    return Waveform(standardizes=config.do_normalize)


def _shape_of(config: Wav2Vec2Config) -> tuple[ModelConfig, WaveformConfig]:
    blocks = ModelConfig(
        width=config.hidden_size,
        heads=config.num_attention_heads,
        feed_forward=config.intermediate_size,
        encoder_layers=config.num_hidden_layers,
        decoder_layers=0,
        encoder="transformer",
        norm="pre" if config.do_stable_layer_norm else "post",
        activation=config.hidden_act,
        dropout=0.0,
        ctc_outputs=1,
    )
    return blocks, WaveformConfig(
        config.conv_dim,
        config.conv_kernel,
        config.conv_stride,
        config.conv_bias,
        config.feat_extract_norm,
        config.feat_proj_layer_norm,
        config.num_conv_pos_embeddings,
        config.num_conv_pos_embedding_groups,
        config.adapter_attn_dim if config.do_stable_layer_norm else 0,
    )


def _empty_network(
    config: ModelConfig, waveform: WaveformConfig, weights: Mapping[str, Tensor]
) -> Network:
    vocabulary_size = len(weights.get("ctc_head.projection.weight", ()))
    with without_weights():
        return Network(config, 1, vocabulary_size, WaveformEncoder(config, waveform))


def _shapes(network: Network) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in network.state_dict().items()}


def _is_adapted(name: str) -> bool:
    return name.startswith(("encoder.adapters.", "ctc_head."))


def _adapter_file(folder: Path, language: str | None) -> Path:
    path = find_file(folder, f"adapter.{language}.safetensors")
    return path if path.exists() else find_file(folder, f"adapter.{language}.bin")


def _read_adapter(folder: Path, language: str | None) -> dict[str, Tensor]:
    if not (path := _adapter_file(folder, language)).exists():
        raise AsrError(f"{folder}: has a vocabulary for {language}, but no {path.stem}.safetensors")
    return _our_weights(files.read_tensors(path), "layer")


def _our_weights(published: Mapping[str, Tensor], norm: str) -> dict[str, Tensor]:
    weights = {}
    for name, weight in published.items():
        for theirs, ours in NAMES.items():
            name = re.sub(theirs, ours, name)
        if layer := re.fullmatch(r"feature_extractor\.conv_layers\.(\d+)\.conv\.(\w+)", name):
            name = f"encoder.convolutions.layers.{int(layer[1]) - 1}.{layer[2]}"
            weight = weight.mT.flatten(1) if weight.ndim == 3 else weight
        if norm == "group":
            name = name.replace("norms.0", "group_norm")
        weights[name] = weight
    weights.pop("masked_spec_embed", None)  # What stood in for masked frames in training
    if {"encoder.positions.weight_g", "encoder.positions.weight_v"} <= weights.keys():
        gain, direction = (weights.pop(f"encoder.positions.weight_{part}").float() for part in "gv")
        scale = gain / direction.square().sum((0, 1), keepdim=True).sqrt()
        weights["encoder.positions.weight"] = direction * scale
    return files.stacked_projections(weights)

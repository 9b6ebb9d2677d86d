"""Convert Parakeet TDT from transformers for each peer of the transcription benchmark.

Run it in the peers' environment. It takes a few minutes, and several GB of memory and disk.

    pip install onnx-asr onnxruntime onnx openvino nncf silero-vad transformers librosa
    python -m scripts.peers.convert_parakeet nvidia/parakeet-tdt-0.6b-v3 MODELS/parakeet

The graphs have the inputs and outputs of NeMo's own export, which is what onnx-asr loads.
"""

import argparse
import json
import shutil
import tempfile
from importlib.resources import files
from pathlib import Path

import nncf
import openvino
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn

ENCODER, DECODER = "encoder-model", "decoder_joint-model"


class Pointwise(nn.Module):
    """A convolution of one frame as a matrix product, which the runtimes are quick at in int8."""

    def __init__(self, convolution: nn.Conv1d) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(convolution.weight[..., 0]), convolution.bias

    def forward(self, frames: Tensor) -> Tensor:
        return nn.functional.linear(frames.transpose(1, 2), self.weight, self.bias).transpose(1, 2)


class OncePerBatch(nn.Module):
    """transformers projects the same positions for each clip of a batch, where NeMo does not."""

    def __init__(self, projection: nn.Module) -> None:
        super().__init__()
        self.projection = projection

    def forward(self, positions: Tensor) -> Tensor:
        return self.projection(positions[:1]).expand(positions.shape[0], -1, -1)


class Encoder(nn.Module):
    def __init__(self, model: transformers.ParakeetForTDT) -> None:
        super().__init__()
        self.encoder, self.projector = model.encoder, model.encoder_projector
        for layer in self.encoder.layers:
            layer.conv.pointwise_conv1 = Pointwise(layer.conv.pointwise_conv1)
            layer.conv.pointwise_conv2 = Pointwise(layer.conv.pointwise_conv2)
            layer.self_attn.relative_k_proj = OncePerBatch(layer.self_attn.relative_k_proj)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """From (batch, mels, frames) to (batch, width, frames), with the lengths of each."""
        mask = torch.arange(features.shape[2]) < lengths[:, None]
        output = self.encoder(features.transpose(1, 2), mask.long())
        frames = self.projector(output.last_hidden_state)
        return frames.transpose(1, 2), output.attention_mask.long().sum(1)


class DecoderJoint(nn.Module):
    def __init__(self, model: transformers.ParakeetForTDT) -> None:
        super().__init__()
        self.decoder, self.joint = model.decoder, model.joint

    def forward(
        self, frame: Tensor, token: Tensor, length: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, ...]:
        output, state = self.decoder.lstm(self.decoder.embedding(token), (hidden, cell))
        predicted = self.decoder.decoder_projector(output)
        logits = self.joint.head(self.joint.activation(frame.transpose(1, 2) + predicted))
        return logits, length + 0, *state  # An unused input would be dropped from the graph.


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a Hugging Face id")
    parser.add_argument("output", type=Path, help="gets a folder for each peer")
    options = parser.parse_args()

    for_onnx, for_openvino, for_transformers = folders = [
        options.output / peer for peer in ("onnx-asr", "openvino", "transformers")
    ]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(files("silero_vad") / "data" / "silero_vad.onnx", folder)
    (for_transformers / "model.txt").write_text(options.model)
    write_settings(options.model, for_onnx)
    with tempfile.TemporaryDirectory(dir=options.output) as name:
        floats = Path(name)
        export_to_onnx(options.model, floats)
        quantize(floats / f"{DECODER}.onnx", for_onnx, ["MatMul", "LSTM"])
        shutil.copytree(for_onnx, for_openvino, dirs_exist_ok=True)
        quantize(floats / f"{ENCODER}.onnx", for_onnx, ["MatMul"])
        export_to_openvino(floats / f"{ENCODER}.onnx", for_openvino)


def write_settings(model: str, folder: Path) -> None:
    config = transformers.AutoConfig.from_pretrained(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokens = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))
    tokens[config.blank_token_id] = "<blk>"
    lines = (f"{token} {index}\n" for index, token in enumerate(tokens))
    (folder / "vocab.txt").write_text("".join(lines), encoding="utf-8")
    settings = {
        "model_type": "nemo-conformer-tdt",
        "features_size": config.encoder_config.num_mel_bins,
        "subsampling_factor": config.encoder_config.subsampling_factor,
    }
    (folder / "config.json").write_text(json.dumps(settings))


@torch.no_grad()
def export_to_onnx(name: str, folder: Path) -> None:
    model = transformers.ParakeetForTDT.from_pretrained(name, attn_implementation="eager")
    config = model.config
    batched = {0: "batch", 2: "frames"}
    torch.onnx.export(
        Encoder(model).eval(),
        (torch.zeros(2, config.encoder_config.num_mel_bins, 50), torch.tensor([50, 30])),
        str(folder / f"{ENCODER}.onnx"),
        input_names=["audio_signal", "length"],
        output_names=["outputs", "encoded_lengths"],
        dynamic_axes={"audio_signal": batched, "length": {0: "batch"}},
        dynamo=False,
    )
    width = config.decoder_hidden_size
    state = torch.zeros(2, config.num_decoder_layers, 1, width)
    states = "states_1", "states_2"
    torch.onnx.export(
        DecoderJoint(model).eval(),
        (torch.zeros(1, width, 1), torch.tensor([[0]]), torch.tensor([1]), *state),
        str(folder / f"{DECODER}.onnx"),
        input_names=["encoder_outputs", "targets", "target_length"]
        + [f"input_{name}" for name in states],
        output_names=["outputs", "prednet_lengths", *(f"output_{name}" for name in states)],
        dynamo=False,
    )


def quantize(graph: Path, folder: Path, operators: list[str]) -> None:
    """The other convolutions stay in float32, in which ONNX Runtime runs them faster."""
    quantize_dynamic(
        graph,
        folder / f"{graph.stem}.int8.onnx",
        op_types_to_quantize=operators,
        per_channel=True,
        weight_type=QuantType.QInt8,
    )


def export_to_openvino(graph: Path, folder: Path) -> None:
    encoder = openvino.convert_model(graph)
    openvino.save_model(nncf.compress_weights(encoder), folder / f"{ENCODER}.int8.xml")


if __name__ == "__main__":
    main()

"""Convert a Whisper model for each peer of benchmarks/transcription.py.

Run it in an environment of its own, as optimum holds transformers back:

    pip install faster-whisper openvino-genai "optimum-intel[openvino]" soundfile
    pip uninstall torchvision  # Only beside a CPU-only torch, where it fails to import.
    python -m scripts.peers.convert_whisper openai/whisper-base MODELS/base --clips CLIP...

The clips, a dozen or so at 16 kHz and like those to be transcribed, calibrate the int8 activations
of `openvino-static`, which is not made without them.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nncf
import openvino
import soundfile
from transformers import WhisperFeatureExtractor

ENCODER = "openvino_encoder_model.xml"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a Hugging Face id")
    parser.add_argument("output", type=Path, help="gets a folder for each peer")
    parser.add_argument("--clips", nargs="+")
    options = parser.parse_args()

    export_to_ctranslate2(options.model, options.output / "faster-whisper")
    export_to_openvino(options.model, options.output / "openvino", "int8")
    if options.clips:
        static = options.output / "openvino-static"
        shutil.copytree(options.output / "openvino", static, dirs_exist_ok=True)
        openvino.save_model(quantized_encoder(options.model, options.clips), static / ENCODER)


def export_to_ctranslate2(model: str, output: Path) -> None:
    run_tool(
        "ct2-transformers-converter",
        *("--model", model, "--quantization", "int8", "--output_dir", output, "--force"),
        *("--copy_files", "tokenizer.json", "preprocessor_config.json"),
    )


def export_to_openvino(model: str, output: Path, weights: str) -> None:
    run_tool(
        "optimum-cli", "export", "openvino", "--model", model, "--weight-format", weights, output
    )


def quantized_encoder(model: str, clips: list[str]) -> openvino.Model:
    """The encoder with int8 activations too, as int8 weights alone still multiply in floats."""
    extract = WhisperFeatureExtractor.from_pretrained(model)
    features = [
        extract(soundfile.read(clip)[0], sampling_rate=16_000, return_tensors="np").input_features
        for clip in clips
    ]
    with tempfile.TemporaryDirectory() as folder:
        export_to_openvino(model, Path(folder), "fp32")
        return nncf.quantize(
            openvino.Core().read_model(Path(folder) / ENCODER),
            nncf.Dataset(features),
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=len(features),
            advanced_parameters=nncf.AdvancedQuantizationParameters(smooth_quant_alpha=0.8),
        )


def run_tool(name: str, *arguments: str | Path) -> None:
    subprocess.run([Path(sys.executable).with_name(name), *arguments], check=True)


if __name__ == "__main__":
    main()

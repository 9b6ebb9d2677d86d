"""`asr export`"""

from pathlib import Path

import click

from asr.errors import AsrError


@click.command(short_help="Write a fine-tuned Whisper for other runtimes.")
@click.argument("model")
@click.option("--output", required=True, type=Path, help="A new folder.")
@click.option("--half", is_flag=True, help="Store float16, which takes half the space.")
def export(model: str, output: Path, half: bool) -> None:
    """Write a fine-tuned Whisper in the Hugging Face layout, for other runtimes.

    MODEL is a run of `asr train --keep-decoder`, or a checkpoint from it.
    """
    import torch

    from asr.families.hub import find_model
    from asr.families.whisper.export import save_whisper
    from asr.families.whisper.tokenizer import WhisperTokenizer
    from asr.transcription.loading import read_model

    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise AsrError(f"{output}: is not an empty folder; choose another --output")
    loaded = read_model(find_model(model))
    if not isinstance(loaded.tokenizer, WhisperTokenizer):
        raise AsrError(
            f"{model}: writes characters, which Whisper's layout cannot hold; only a model "
            "trained with --keep-decoder can be exported"
        )
    save_whisper(loaded, output, torch.float16 if half else torch.float32)
    click.echo(output)

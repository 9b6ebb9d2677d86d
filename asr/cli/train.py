"""`asr train`"""

from pathlib import Path
from typing import Any

import click

from asr.cli.model_options import device_option, threads_option

MANIFEST_FLAGS, MANIFEST_SUFFIXES = ("--train", "--valid"), (".jsonl", ".json")


class TrainCommand(click.Command):
    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        """Read `--train a.jsonl b.jsonl`, as a shell's `*` leaves it, as the flag given twice."""
        spelled_out: list[str] = []
        for word in words:
            is_manifest = word.lower().endswith(MANIFEST_SUFFIXES) and not word.startswith("-")
            if is_manifest and len(spelled_out) > 1 and spelled_out[-2] in MANIFEST_FLAGS:
                spelled_out.append(spelled_out[-2])
            spelled_out.append(word)
        return super().parse_args(context, spelled_out)


@click.command(cls=TrainCommand)
@click.argument("config", required=False, type=Path)
@click.option(
    "--train",
    "manifests",
    required=True,
    multiple=True,
    type=Path,
    metavar="MANIFEST...",
    help="The manifests to learn from.",
)
@click.option(
    "--valid",
    multiple=True,
    type=Path,
    metavar="MANIFEST...",
    help="The manifests to validate on.  [default: a part of --train]",
)
@click.option(
    "--text",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="Sentences with no audio, one a line, or a table of transcripts and translations.",
)
@click.option(
    "--untranscribed",
    multiple=True,
    type=Path,
    metavar="FOLDER|MANIFEST",
    help="Recordings of any length to self-train on.",
)
@click.option("--teacher", metavar="MODEL", help="Have this model label them first.")
@click.option("--output", required=True, type=Path, help="The run's folder.")
@click.option(
    "--task",
    type=click.Choice(["transcribe", "translate"]),
    help="Learn each row's `text` or its `translation`.  [default: transcribe]",
)
@click.option(
    "--from",
    "start_from",
    metavar="MODEL",
    help="Start from a checkpoint, or from a Whisper, Parakeet or wav2vec 2.0 encoder. Try small.",
)
@click.option(
    "--keep-decoder", is_flag=True, default=None, help="Fine-tune all of Whisper, with --from."
)
@click.option(
    "--frozen-layers", type=int, help="Leave this many of the encoder's first layers as they are."
)
@click.option("--streaming", is_flag=True, help="Learn to write live, a chunk at a time, as well.")
@click.option("--language", help="The spoken language, such as nan.  [default: that of the rows]")
@click.option("--epochs", type=int, help="Passes over the corpus.  [default: by its size]")
@click.option("--max-minutes", type=float, help="Fit the whole schedule into this time.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, such as size=medium or model.dropout=0.2.",
)
@device_option
@threads_option
def train(
    config: Path | None,
    manifests: tuple[Path, ...],
    valid: tuple[Path, ...],
    text: tuple[Path, ...],
    untranscribed: tuple[Path, ...],
    output: Path,
    assignments: tuple[str, ...],
    streaming: bool,
    device: str | None,
    threads: int | None,
    **flags: Any,
) -> None:
    """Train a model. The same command, run again, resumes.

    CONFIG is an optional TOML file. The best checkpoint is left in OUTPUT/model.
    """
    from asr.hardware import tune_process
    from asr.training import train as training
    from asr.training.config import read_settings

    settings = read_settings(config, assignments)
    settings |= {key: value for key, value in flags.items() if value is not None}
    if streaming:
        settings["model.streaming"] = True
    tune_process(training=True, threads=threads)
    model = training.train(
        manifests,
        output,
        valid=valid,
        text=text,
        untranscribed=untranscribed,
        settings=settings,
        device=device,
        threads=threads,
    )
    click.echo(model)

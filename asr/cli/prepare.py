"""`asr prepare`"""

from pathlib import Path
from typing import Any

import click

from asr.cli.flags import encoding_option
from asr.cli.model_options import device_option
from asr.errors import AsrError


def _chosen_columns(
    context: click.Context, option: click.Parameter, choices: tuple[str, ...]
) -> dict[str, str]:
    from asr.corpus.readers.columns import NAMES

    columns = {}
    for choice in choices:
        field, equals, name = choice.partition("=")
        if not equals or field not in NAMES:
            raise click.BadParameter(f"{choice} must be FIELD=NAME, for one of {', '.join(NAMES)}")
        columns[field] = name
    return columns


@click.command()
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--output",
    metavar="MANIFEST",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The manifest to write.  [required]",
)
@click.option(
    "--task",
    type=click.Choice(["transcribe", "translate"]),
    default="transcribe",
    help="Whether each row needs a transcript or a translation.",
)
@click.option("--language", help="The spoken language, to be written in every row.")
@click.option(
    "--column",
    "columns",
    metavar="FIELD=NAME",
    multiple=True,
    callback=_chosen_columns,
    help="A table's column for audio, text, translation, speaker, language, id, start, end or "
    "duration, as in text=Tailo. Give numbers if it has no header.",
)
@click.option(
    "--tier",
    "tiers",
    metavar="NAME",
    multiple=True,
    help="The ELAN or TextGrid tier, or the ASS style, that holds the text. May be a pattern such "
    "as 'tx@*', and may be repeated.",
)
@click.option(
    "--translation-tier",
    "translation_tiers",
    metavar="NAME",
    multiple=True,
    help="The tier that holds the translation, likewise.",
)
@click.option("--list-tiers", is_flag=True, help="Show the tiers in SOURCE, and write nothing.")
@click.option(
    "--subtitles",
    metavar="NAME",
    help="Which of several subtitle files or tracks to read, by language, title or number.",
)
@click.option(
    "--retime/--no-retime", default=True, help="Fit the times of subtitles to the speech."
)
@click.option("--model", help="Set aside the rows whose text this model does not hear in them.")
@device_option
@click.option(
    "--audio-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where the recordings are.  [default: in or below the transcripts' folder]",
)
@encoding_option
@click.option(
    "--split-by",
    type=click.Choice(["speaker", "recording", "episode"]),
    help="Move whole speakers, or recordings (episodes), from NAME.jsonl to NAME.valid.jsonl and "
    "NAME.test.jsonl.",
)
@click.option(
    "--held-out-share",
    type=click.FloatRange(0, 0.5, min_open=True, max_open=True),
    default=0.05,
    help="The share of rows that --split-by puts in each of the two.",
)
@click.option(
    "--held-out-from",
    "training_manifest",
    metavar="MANIFEST",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="SOURCE is a test set for this training manifest: report shared speakers and "
    "recordings, and keep the rows that can be scored but not trained on.",
)
def prepare(
    source: Path,
    output: Path | None,
    task: str,
    language: str | None,
    list_tiers: bool,
    model: str | None,
    device: str | None,
    split_by: str | None,
    held_out_share: float,
    training_manifest: Path | None,
    **reading: Any,
) -> None:
    """Check a corpus and write its manifest.

    SOURCE is a CSV or TSV table, a NeMo manifest, a Kaldi data folder, Common Voice, LibriSpeech,
    AISHELL-1, a Hugging Face audio folder, or a folder of recordings or videos with text files
    (.txt, .lab), annotations (ELAN, TextGrid) or subtitles (SRT, VTT, ASS, embedded).

    Bad rows are listed and left out, and make the exit status 1. Cues that hold no speech or do
    not match it go to NAME.set-aside.jsonl.
    """
    from asr.corpus import checks, manifest, preparation, splits, summary
    from asr.corpus.readers.options import ReadOptions

    options = ReadOptions(**reading)
    if list_tiers:
        raise SystemExit(_list_tiers(source, options.encoding))
    if output is None:
        raise click.UsageError("Missing option '--output'.")
    listing = _part(output, "set-aside")
    if any(path.exists() and path.samefile(source) for path in (output, listing)):
        raise click.UsageError("--output would replace SOURCE; choose another name")
    judge = None
    if model:
        from asr.evaluation.fit import Judge

        judge = Judge(model, task, language, device)

    target = "translation" if task == "translate" else "text"
    corpus = preparation.prepare(
        source, options, target=target, language=language, for_training=training_manifest is None
    )
    utterances, misfits = judge.sift(corpus.utterances) if judge else (corpus.utterances, [])
    if training_manifest:
        checks.report_overlap(manifest.read_manifest(training_manifest)[0], utterances)

    parts = {output: utterances}
    if split_by:
        train, valid, test = splits.split(utterances, split_by, [held_out_share] * 2)
        checks.report_overlap(train, valid + test)
        parts = {output: train, _part(output, "valid"): valid, _part(output, "test"): test}
    for path, rows in parts.items():
        manifest.write_manifest(path, rows)

    click.echo(summary.describe(utterances, target) + "\n")
    for path, rows in parts.items():
        click.echo(f"Wrote {path}: {summary.size(rows)}")
    set_aside = corpus.set_aside + misfits
    if set_aside or listing.exists():
        manifest.write_manifest(listing, set_aside)
        click.echo(f"Wrote {listing}: {summary.reasons(set_aside)}")
    if corpus.problems:
        raise SystemExit(1)


def _part(output: Path, name: str) -> Path:
    return output.with_stem(f"{output.stem}.{name}")


def _list_tiers(source: Path, encoding: str) -> int:
    """Gives the exit status."""
    from asr.corpus import annotations, summary
    from asr.corpus.readers.recordings import walk

    files = [source / name for name in walk(source)] if source.is_dir() else [source]
    files = [path for path in files if path.suffix.lower() in annotations.SUFFIXES]
    if not files:
        raise AsrError(f"{source}: found no ELAN or TextGrid file")
    status = 0
    for path in files:
        try:
            click.echo(summary.tiers(annotations.read_annotations(path, encoding)))
        except AsrError as error:
            click.echo(error, err=True)
            status = 1
    return status

"""`asr prepare`"""

from pathlib import Path
from typing import Any

import click

from asr import atomic
from asr.cli.flags import assignments, encoding_option, tier_channel_option
from asr.cli.model_options import device_option, threads_option
from asr.errors import AsrError


def _chosen_columns(
    context: click.Context, option: click.Parameter, choices: tuple[str, ...]
) -> dict[str, str]:
    from asr.corpus.readers.table import NAMES

    columns = assignments(context, option, choices)
    for field in columns.keys() - NAMES.keys():
        raise click.BadParameter(f"{field} must be one of {', '.join(NAMES)}")
    return columns


@click.command()
@click.argument(
    "sources",
    metavar="SOURCE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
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
    help="A table's column for audio, text, translation, speaker, language, id, channel, start, "
    "end or duration, as in text=Tailo. Give numbers if it has no header.",
)
@click.option(
    "--transcripts",
    metavar="FILES",
    help="Which text files hold the transcripts: a folder, an extension, or both, as in "
    "'text/*.words'.  [default: the only kind that is named like the recordings]",
)
@click.option("--translations", metavar="FILES", help="Those that hold the translations, likewise.")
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
@tier_channel_option
@click.option(
    "--first-channel",
    type=click.IntRange(0, 1),
    help="Whether a table's or a tier's channels are numbered from 0 or from 1.",
)
@click.option("--list-tiers", is_flag=True, help="Show the tiers in SOURCE, and write nothing.")
@click.option(
    "--subtitles",
    metavar="NAME",
    help="Which of several subtitle files or tracks to read, by language, title or number.",
)
@click.option(
    "--audio-track",
    metavar="N|LANGUAGE",
    help="Which of a video's audio tracks the rows are for.  [default: a player's]",
)
@click.option(
    "--retime/--no-retime", default=True, help="Fit the times of subtitles to the speech."
)
@click.option("--lowercase", is_flag=True, help="A cleaning rule: write the text in lower case.")
@click.option(
    "--strip-punctuation",
    is_flag=True,
    help="A cleaning rule: remove punctuation, but for a word's apostrophes and hyphens.",
)
@click.option(
    "--keep-punctuation",
    metavar="MARKS",
    default="",
    show_default=False,
    help="Marks that are letters, such as ':?'.",
)
@click.option(
    "--replace",
    "replacements",
    metavar="OLD NEW",
    nargs=2,
    multiple=True,
    help="A cleaning rule, which may be repeated. NEW may be ''.",
)
@click.option(
    "--keep-unchecked",
    is_flag=True,
    help="Take machine text as true, though nobody has checked it.",
)
@click.option(
    "--model", help="Set aside the rows whose text does not fit their audio, by this model."
)
@device_option
@threads_option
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
    metavar="MANIFEST",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="SOURCE is a test set for this training manifest: report shared speakers and "
    "recordings, and keep the rows that can be scored but not trained on.",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace outputs that were edited, or come from other work."
)
def prepare(
    sources: tuple[Path, ...], output: Path | None, list_tiers: bool, **options: Any
) -> None:
    """Check a corpus and write its manifest.

    Each SOURCE is a CSV or TSV table, a NeMo manifest, a Kaldi data folder, Common Voice,
    LibriSpeech, AISHELL-1, a Hugging Face audio folder, or a folder of recordings or videos with
    text files of the same names, annotations (ELAN, TextGrid) or subtitles (SRT, VTT, ASS,
    embedded).

    Bad rows are listed and left out, and make the exit status 1. Cues that hold no speech or do
    not match it go to NAME.set-aside.jsonl, and speech that has only a model's unchecked text to
    NAME.unchecked.jsonl. Cleaning rules go with the manifest to its models, and apply in scoring.
    """
    from asr import preparation

    if list_tiers:
        raise SystemExit(max(_list_tiers(source, options["encoding"]) for source in sources))
    if output is None:
        raise click.UsageError("Missing option '--output'.")
    corpus = preparation.prepare(sources, output, processes=True, **options)
    click.echo(corpus, err=atomic.is_stream(output))  # The manifest may be on standard output.
    if corpus.problems:
        raise SystemExit(1)


def _list_tiers(source: Path, encoding: str) -> int:
    """Gives the exit status."""
    from asr.corpus import annotations, summary

    status = 0
    for path in annotations.find_annotations(source):
        try:
            click.echo(summary.tiers(annotations.read_annotations(path, encoding)))
        except AsrError as error:
            click.echo(error, err=True)
            status = 1
    return status

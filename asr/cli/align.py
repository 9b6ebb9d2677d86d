"""`asr align`"""

import sys
from pathlib import Path
from typing import Any

import click

from asr.batch.aligning import align_file
from asr.batch.run import LazyModel
from asr.batch.tiers import is_annotated
from asr.cli.flags import encoding_option, given, tier_channel_option, was_given
from asr.cli.model_options import (
    audio_track_option,
    load_model,
    model_option,
    model_options,
    speakers_option,
)
from asr.cli.outputs import output_folder, output_options
from asr.cli.progress import progress_bar

_CORPUS_FLAGS = {
    "tiers": "--tier",
    "tier_channels": "--tier-channel",
    "transcripts": "--transcripts",
    "audio_dir": "--audio-dir",
}


@click.command(short_help="Find when each word of a known text is spoken.")
@click.argument("sources", metavar="AUDIO TEXT | CORPUS...", nargs=-1, required=True)
@model_option
@output_options(default="json")
@encoding_option
@click.option(
    "--trust-text",
    is_flag=True,
    help="Take a text to be all that is said, whatever the model hears.",
)
@click.option(
    "--tier",
    "tiers",
    multiple=True,
    help="The ELAN or TextGrid tiers that hold the text, by name or as in 'tx@*'.",
)
@tier_channel_option
@click.option(
    "--transcripts",
    metavar="FILES",
    help="Which of a folder's text files hold the transcripts, as in 'text/*.words'.",
)
@click.option(
    "--audio-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where a corpus's recordings are, if they have been moved.",
)
@audio_track_option
@speakers_option
@model_options
def align(
    sources: tuple[str, ...], model: str, output_dir: Path | None, formats: list[str], **flags: Any
) -> None:
    """Find when each word and letter of a known text is spoken.

    AUDIO is a file, or - for standard input, and TEXT is its plain text or subtitles. A CORPUS is
    a manifest, a folder of recordings with their texts, or an ELAN or TextGrid file, which is
    copied with new tiers. Text that does not match the speech is listed on standard error.
    """
    lazy, options = LazyModel(model, load_model), given(flags)
    with progress_bar() as progress:
        if _is_corpus(sources[0]):
            from asr.batch.corpus_aligning import align_corpus

            if output_dir is None:
                raise click.UsageError("a corpus is aligned into a folder; give --output-dir")
            if was_given("formats") and all(is_annotated(Path(name)) for name in sources):
                raise click.UsageError(
                    "a copy with new tiers keeps its format; omit --output-format"
                )
            options |= {"formats": formats, "progress": progress}
            results = align_corpus(lazy, sources, output_dir, **options)
        else:
            if len(sources) != 2:
                raise click.UsageError(
                    f"{sources[0]} is not a corpus; give one recording and its text, or a "
                    "manifest, a folder, or ELAN or TextGrid files"
                )
            for name in options.keys() & _CORPUS_FLAGS.keys():
                raise click.UsageError(f"{_CORPUS_FLAGS[name]} is for a corpus, not one recording")
            (audio, text), folder = sources, output_folder(output_dir, formats)
            options |= {"formats": formats, "progress": progress}
            results = [align_file(lazy, audio, text, folder, **options)]
    sys.exit(1 if any(result.error for result in results) else 0)


def _is_corpus(name: str) -> bool:
    from asr.corpus.manifest import JSON_SUFFIXES
    from asr.corpus.readers.detection import TABLE_SUFFIXES

    path = Path(name)
    is_table = path.suffix.lower() in (*JSON_SUFFIXES, *TABLE_SUFFIXES)
    return is_table or is_annotated(path) or (bool(name) and path.is_dir())

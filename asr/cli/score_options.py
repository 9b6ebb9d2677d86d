"""The flags that `score` and `evaluate` share: what is measured and how it is shown."""

from pathlib import Path

import click

from asr.cli.flags import flag_group
from asr.text.normalize import NORMALIZERS

score_options = flag_group(
    click.option(
        "--metric",
        "metrics",
        type=click.Choice(["wer", "cer", "mer", "ser", "bleu", "chrf"], case_sensitive=False),
        multiple=True,
        help="Repeat for several. mer counts Han and kana by character and the rest by word; ser "
        "counts sentences.  [default: wer and cer; to translate, chrf and bleu]",
    ),
    click.option(
        "--normalize",
        type=click.Choice(list(NORMALIZERS)),
        default="basic",
        help="basic ignores case, Unicode form, tags and punctuation that is not spoken; english "
        "is Whisper's normalizer.",
    ),
    click.option("--fold-chinese", is_flag=True, help="Count Traditional and Simplified as equal."),
    click.option(
        "--cleaning/--no-cleaning",
        default=True,
        help="First apply any cleaning rules that the model or a manifest carries.",
    ),
    click.option(
        "--costs",
        type=click.Choice(["unit", "sclite"]),
        default="unit",
        help="sclite, with --normalize none, gives sclite's counts.",
    ),
    click.option("--alignments", is_flag=True, help="Show each utterance that has errors."),
    click.option(
        "--json", "as_json", is_flag=True, help="Print one object, a key for each metric."
    ),
    click.option(
        "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML report."
    ),
    click.option(
        "--overwrite", is_flag=True, help="Replace outputs that were edited, or are of other work."
    ),
)

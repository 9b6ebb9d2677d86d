"""Subtitles: a folder of your own videos or recordings, split by episode."""

import sys
from pathlib import Path

import asr

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import recipe


def main() -> None:
    parser = recipe.parser(__file__, "laptop.toml", downloads=False)
    parser.description = "Give --task transcribe if the subtitles are in the spoken language."
    parser.set_defaults(task="translate")
    parser.add_argument("--subtitles", help="which of several files or tracks, such as zh")
    parser.add_argument("--encoding", default="utf-8", help="of the subtitle files")
    parser.add_argument("--no-retime", action="store_true", help="take the times as they are")
    arguments = parser.parse_args()

    # The language goes into the rows, from which training takes it.
    language, arguments.language = arguments.language, None
    manifests = {"train": arguments.output / "cues.jsonl"}
    manifests |= {part: arguments.output / f"cues.{part}.jsonl" for part in ("valid", "test")}
    with recipe.reporting():
        settings = recipe.training_settings(arguments)
        if not all(path.exists() for path in manifests.values()):
            # A bad episode is listed and left out, which need not stop the others.
            prepared = asr.prepare(
                arguments.corpus,
                manifests["train"],
                task=arguments.task,
                language=language,
                subtitles=arguments.subtitles,
                encoding=arguments.encoding,
                retime=not arguments.no_retime,
                split_by="episode",
                processes=True,
            )
            print(prepared)
        recipe.train_and_evaluate(manifests, settings, arguments)


if __name__ == "__main__":
    main()

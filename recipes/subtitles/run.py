"""Subtitles: a folder of your own videos or recordings, split by episode."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import recipe


def main() -> None:
    parser = recipe.parser(__file__, "laptop.toml", downloads=False)
    parser.add_argument(
        "--task",
        choices=["translate", "transcribe"],
        default="translate",
        help="transcribe if the subtitles are in the spoken language (default: translate)",
    )
    parser.add_argument("--language", help="the spoken language, such as nan")
    parser.add_argument("--subtitles", help="which of several files or tracks, such as zh")
    parser.add_argument("--encoding", help="of the subtitle files (default: UTF-8)")
    parser.add_argument("--no-retime", action="store_true", help="take the times as they are")
    arguments, training_options = parser.parse_known_args()

    output, task = arguments.output, f"--task={arguments.task}"
    manifests = {"train": output / "cues.jsonl"}
    manifests |= {part: output / f"cues.{part}.jsonl" for part in ("valid", "test")}
    if not all(path.exists() for path in manifests.values()):
        options = [task, "--split-by=episode", "--no-retime" if arguments.no_retime else "--retime"]
        for name in ("language", "subtitles", "encoding"):
            if value := getattr(arguments, name):
                options.append(f"--{name}={value}")
        # A bad episode is listed and left out, which need not stop the others.
        recipe.asr(
            "prepare", arguments.corpus, "--output", manifests["train"], *options, check=False
        )
        if not all(path.exists() for path in manifests.values()):
            sys.exit(1)
    recipe.train_and_evaluate(manifests, output, [arguments.config, task, *training_options])


if __name__ == "__main__":
    main()

"""The share of cues whose prepared span holds their own speech and none of their neighbours'.

    python -m scripts.checks.retiming episodes/truth.jsonl retimed.jsonl

`data/make_episodes.py` writes the truth. A cue that is not in the manifest counts as a miss.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from asr.corpus.manifest import Utterance, read_manifest

RIGHT = "right"


def verdict(cue: dict[str, Any], row: Utterance | None, episode: list[dict[str, Any]]) -> str:
    if row is None:
        return "left out"
    start, end = row.offset, row.offset + (row.duration or 0)
    others = (other["speech"] for other in episode if other is not cue)
    if any(start < last and first < end for first, last in others):
        return "holds another cue's speech"
    first, last = cue["speech"]
    return RIGHT if start <= first and last <= end else "lacks some of its own speech"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("truth", type=Path)
    parser.add_argument("manifest", type=Path)
    arguments = parser.parse_args()

    rows = {row.id: row for row in read_manifest(arguments.manifest)[0]}
    episodes = defaultdict(list)
    for cue in map(json.loads, arguments.truth.read_text(encoding="utf-8").splitlines()):
        episodes[cue["episode"]].append(cue)
    verdicts: Counter[str] = Counter()
    for name, episode in episodes.items():
        counts = Counter(verdict(cue, rows.get(cue["id"]), episode) for cue in episode)
        print(f"{name}: {counts[RIGHT]} of {len(episode)}")
        verdicts += counts
    for name, count in verdicts.most_common():
        print(f"{name}: {count:,} of {verdicts.total():,} ({count / verdicts.total():.1%})")


if __name__ == "__main__":
    main()

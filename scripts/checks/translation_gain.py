"""How much better a model's translations score than the same translations in a shuffled order.

    asr evaluate test.jsonl --model runs/mine/model --output runs/mine/test
    python -m scripts.checks.translation_gain runs/mine/test/hypotheses.jsonl

Fluent text in the right language earns some chrF whatever was said. The gain is the part that
comes from listening. With several files, each gain is also given as a share of the first.
"""

import argparse
from pathlib import Path

import numpy as np

import asr

SHUFFLES = 20


def own_and_shuffled_chrf(path: Path) -> tuple[float, float]:
    pairs = asr.score_files(path, format="manifest", task="translate", metrics="chrf")
    references = pairs.references
    random = np.random.default_rng(0)
    orders = [pairs.hypotheses, *(random.permutation(pairs.hypotheses) for _ in range(SHUFFLES))]
    own, *shuffled = (
        asr.score(references, list(map(str, order)), "chrf").score for order in orders
    )
    return own, float(np.mean(shuffled))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("hypotheses", nargs="+", type=Path, help="from `asr evaluate --output`")
    gains = []
    for path in parser.parse_args().hypotheses:
        own, shuffled = own_and_shuffled_chrf(path)
        gains.append(own - shuffled)
        share = f" ({gains[-1] / gains[0]:.1%} of the first)" if len(gains) > 1 else ""
        print(f"{path}: chrF {own:.1f}, shuffled {shuffled:.1f}, gain {gains[-1]:.1f}{share}")


if __name__ == "__main__":
    main()

"""Whisper on CUDA, with asr and with transformers using a static cache and torch.compile.

It needs no network: both have the same random weights in half precision, and greedily write a
fixed number of tokens for each 30 s window. Time is from samples in the host's memory to tokens,
with features made on the GPU by both. It is the median of rounds in which the two take turns.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
import transformers

import asr
from asr.families.base import Features, SpeechModel
from asr.families.whisper.convert import convert
from asr.search.beam import SearchOptions, search
from asr.search.scorers import BanTokens, DecoderScorer
from asr.text.tokenizer import Tokenizer
from scripts.measuring import print_table

# Width, encoder layers, decoder layers and mels
SHAPES = {"base": (512, 6, 6, 80), "small": (768, 12, 12, 80), "turbo": (1280, 32, 4, 128)}
PROMPT, END = [50258, 50259, 50359, 50363], 50257
TOKENS = 100
ROUNDS = 5

Decode = Callable[[list[np.ndarray]], list[list[int]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=["base"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    options = parser.parse_args()
    asr.tune_process()
    rows = []
    for size in options.sizes:
        model = random_whisper(*SHAPES[size])
        contenders = {"asr": ours(model), "transformers": theirs(model)}
        for batch in options.batches:
            torch.compiler.reset()
            rows.append({"shape": size, "windows": str(batch)} | measure(contenders, batch))
    print(torch.cuda.get_device_name(), torch.__version__, transformers.__version__)
    print_table(rows)


def random_whisper(
    width: int, encoder_layers: int, decoder_layers: int, mels: int
) -> transformers.WhisperForConditionalGeneration:
    torch.manual_seed(0)
    config = transformers.WhisperConfig(
        d_model=width,
        num_mel_bins=mels,
        encoder_layers=encoder_layers,
        decoder_layers=decoder_layers,
        encoder_attention_heads=width // 64,
        decoder_attention_heads=width // 64,
        encoder_ffn_dim=4 * width,
        decoder_ffn_dim=4 * width,
        eos_token_id=END,
        begin_suppress_tokens=None,
    )
    with torch.device("cuda"):
        return transformers.WhisperForConditionalGeneration(config).half().eval()


def ours(model: transformers.WhisperForConditionalGeneration) -> Decode:
    front_end, network = convert(model.config.to_dict(), model.state_dict())
    ours = SpeechModel(front_end.cuda(), network, Tokenizer(), window_seconds=30)

    def decode(windows: list[np.ndarray]) -> list[list[int]]:
        state = ours.encode(Features(*front_end.extract(windows))).state
        prompts = torch.tensor([PROMPT] * len(windows), device="cuda")
        never_ending = [BanTokens([END], ours.device)]
        scorer = DecoderScorer(network.decoder, state, prompts, 1, TOKENS, never_ending)
        limits = torch.full([len(windows)], TOKENS, device="cuda")
        return [best.tokens for [best] in search([(scorer, 1)], limits, END, SearchOptions())]

    return decode


def theirs(model: transformers.WhisperForConditionalGeneration) -> Decode:
    extract = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)

    def decode(windows: list[np.ndarray]) -> list[list[int]]:
        features = extract(windows, sampling_rate=16_000, return_tensors="pt", device="cuda")
        # The plain loop, without Whisper's own wrapper for long recordings, is the quicker.
        written = transformers.GenerationMixin.generate(
            model,
            features.input_features.to("cuda", torch.half),
            decoder_input_ids=torch.tensor([PROMPT] * len(windows), device="cuda"),
            decoder_start_token_id=PROMPT[0],
            min_new_tokens=TOKENS,
            max_new_tokens=TOKENS,
            cache_implementation="static",
            compile_config=transformers.CompileConfig(mode="reduce-overhead"),
        )
        return written[:, len(PROMPT) :].tolist()

    return decode


def measure(contenders: dict[str, Decode], batch: int) -> dict[str, str]:
    windows = list(np.random.default_rng(0).normal(0, 0.1, (batch, 480_000)).astype(np.float32))
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(3 + ROUNDS):  # The first rounds compile.
        for name, decode in contenders.items():
            start = time.perf_counter()
            written = decode(windows)
            seconds[name].append(time.perf_counter() - start)
            assert [len(tokens) for tokens in written] == [TOKENS] * batch
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs, "nothing was compiled"
    times = {name: median(own[-ROUNDS:]) for name, own in seconds.items()}
    cells = {f"{name}, ms": f"{1000 * own:.0f}" for name, own in times.items()}
    return cells | {"ratio": f"{times['transformers'] / times['asr']:.2f}"}


if __name__ == "__main__":
    main()

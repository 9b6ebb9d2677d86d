"""Whisper and Parakeet on CUDA, beside transformers, whose Whisper has a static cache and compiles.

It needs no network: both have the same random weights in half precision, and greedily write a
fixed number of tokens for each 30 s window. Time is from samples in the host's memory to tokens,
with features made on the GPU by both. It is the median of rounds in which the two take turns.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import tokenizers
import torch
import transformers

import asr
from asr.families.base import Features, SpeechModel
from asr.families.loading import read_model
from asr.families.whisper.convert import convert
from asr.search.beam import SearchOptions, search
from asr.search.scorers import BanTokens, DecoderScorer
from asr.search.transducer import transducer_search
from asr.text.tokenizer import Tokenizer
from scripts.measuring import print_table

# Width, encoder layers, decoder layers and mels
SHAPES = {"base": (512, 6, 6, 80), "small": (768, 12, 12, 80), "turbo": (1280, 32, 4, 128)}
PROMPT, END = [50258, 50259, 50359, 50363], 50257
TOKENS, PARAKEET_TOKENS = 100, 125  # Parakeet writes one for every three frames.
ROUNDS = 5

Decode = Callable[[list[np.ndarray]], list[list[int]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=[*SHAPES, "parakeet"], default=["base"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    options = parser.parse_args()
    asr.tune_process()
    rows = []
    for size in options.sizes:
        if size in SHAPES:
            model = random_whisper(*SHAPES[size])
            contenders = {"asr": ours(model), "transformers": theirs(model)}
        else:
            contenders = random_parakeets()
        for batch in options.batches:
            torch.compiler.reset()
            graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
            cells = measure(contenders, batch, TOKENS if size in SHAPES else PARAKEET_TOKENS)
            has_compiled = torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs
            assert has_compiled or size not in SHAPES, "nothing was compiled"
            rows.append({"shape": size, "windows": str(batch)} | cells)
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


def random_parakeets() -> dict[str, Decode]:
    """Of the shape of parakeet-tdt-0.6b-v3."""
    torch.manual_seed(0)
    encoder = {"num_mel_bins": 128, "attention_bias": False, "convolution_bias": False}
    config = transformers.ParakeetTDTConfig(encoder_config=encoder | {"scale_input": False})
    with torch.device("cuda"):
        model = transformers.ParakeetForTDT(config).half().eval().requires_grad_(False)
    blank, bias = config.blank_token_id, model.joint.head.bias
    bias[blank], bias[config.vocab_size + config.durations.index(3)] = -100, 100
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=blank, suppress_tokens=list(range(config.vocab_size, len(bias)))
    )
    extract = transformers.ParakeetFeatureExtractor(feature_size=128)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        subwords = tokenizers.models.WordLevel({str(n): n for n in range(blank)}, "0")
        tokenizers.Tokenizer(subwords).save(f"{folder}/tokenizer.json")
        our_model = read_model(Path(folder))
        our_model = our_model.for_inference(torch.device("cuda"), may_round=True, exact=False)

    def our_decode(windows: list[np.ndarray]) -> list[list[int]]:
        lengths, _, output = our_model.encode(Features(*our_model.front_end.extract(windows)))
        head = our_model.network.transducer
        n_bests = transducer_search(head, output, lengths, blank, SearchOptions())
        return [best.tokens for [best] in n_bests]

    def their_decode(windows: list[np.ndarray]) -> list[list[int]]:
        features = extract(windows, sampling_rate=16_000, return_tensors="pt", device="cuda")
        written = model.generate(**features.to("cuda", torch.half), max_new_tokens=400)
        return written.sequences[:, 1:].tolist()

    return {"asr": our_decode, "transformers": their_decode}


def measure(contenders: dict[str, Decode], batch: int, count: int) -> dict[str, str]:
    windows = list(np.random.default_rng(0).normal(0, 0.1, (batch, 480_000)).astype(np.float32))
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(3 + ROUNDS):  # The first rounds compile.
        for name, decode in contenders.items():
            start = time.perf_counter()
            written = decode(windows)
            seconds[name].append(time.perf_counter() - start)
            assert [len(tokens) for tokens in written] == [count] * batch
    times = {name: median(own[-ROUNDS:]) for name, own in seconds.items()}
    cells = {f"{name}, ms": f"{1000 * own:.0f}" for name, own in times.items()}
    return cells | {"ratio": f"{times['transformers'] / times['asr']:.2f}"}


if __name__ == "__main__":
    main()

"""Parakeet in onnx-asr, in onnx-asr with OpenVINO's encoder, and in transformers.

Each takes its folder from convert_parakeet.py. Long recordings are cut by onnx-asr's Silero VAD.
Clips go one at a time, as batches took ONNX Runtime and OpenVINO more time for each.
"""

import copy
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx_asr
import onnxruntime
from onnx_asr.models.nemo import NemoConformerRnnt, NemoConformerTdt
from onnx_asr.preprocessors.numpy_preprocessor import NemoPreprocessorNumpy

SAMPLE_RATE = 16_000
LONGEST_CLIP_SECONDS = 60
# These gave fewer errors than the defaults, or than longer segments, and took no more time.
VAD_OPTIONS = {"max_speech_duration_s": 20, "min_silence_duration_ms": 200, "speech_pad_ms": 100}

Recognize = Callable[[np.ndarray], str]


def load_onnx_asr(folder: Path, threads: int, streams: int) -> Recognize:
    model = onnx_asr.load_model(
        "nemo-conformer-tdt", folder, quantization="int8", **session(threads // streams)
    )
    return model.recognize


class OpenVinoTdt(NemoConformerTdt):
    def __init__(self, folder: Path, threads: int, streams: int) -> None:
        import openvino

        files = {"config": folder / "config.json", "vocab": folder / "vocab.txt"}
        options = session(1)
        # Its parent would load the encoder in ONNX Runtime as well.
        super(NemoConformerRnnt, self).__init__(files, NemoPreprocessorNumpy, options)
        decoder = folder / "decoder_joint-model.int8.onnx"
        self._decoder_joint = onnxruntime.InferenceSession(decoder, **options)
        settings = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            # With VNNI, this was faster than bfloat16, and than smaller or larger groups.
            "INFERENCE_PRECISION_HINT": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128,
        }
        encoder = folder / "encoder-model.int8.xml"
        self._compiled = openvino.Core().compile_model(encoder, "CPU", settings)
        self._stream = threading.local()

    def _encode(self, features: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(self._stream, "request"):
            self._stream.request = self._compiled.create_infer_request()
        frames, lengths = self._stream.request.infer([features, lengths]).to_tuple()
        return frames.transpose(0, 2, 1), lengths


def load_openvino(folder: Path, threads: int, streams: int) -> Recognize:
    model = OpenVinoTdt(folder, threads, streams)
    return lambda clip: next(model.recognize_batch(clip[None], np.array([len(clip)]))).text


def load_transformers(folder: Path, threads: int, streams: int) -> Recognize:
    import torch
    import transformers

    torch.set_num_threads(threads // streams)
    name = (folder / "model.txt").read_text()
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.ParakeetForTDT.from_pretrained(name, dtype=torch.float32)

    def recognize(clip: np.ndarray) -> str:
        inputs = processor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        # The search keeps its state on the model, so streams share the layers alone.
        written = copy.copy(model).generate(**inputs, return_dict_in_generate=True).sequences
        return processor.batch_decode(written, skip_special_tokens=True)[0]

    return recognize


LOADERS = {"onnx-asr": load_onnx_asr, "openvino": load_openvino, "transformers": load_transformers}


def load(
    contender: str, folder: Path, threads: int, streams: int
) -> Callable[[list[np.ndarray]], list[str]]:
    """Streams share the weights, and each takes the next clip, or segment of a recording."""
    recognize = LOADERS[contender](folder, threads, streams)
    vad = onnx_asr.load_vad("silero", folder, **session(1))
    pool = ThreadPoolExecutor(streams)

    def segments(clip: np.ndarray) -> Iterator[np.ndarray]:
        if len(clip) <= LONGEST_CLIP_SECONDS * SAMPLE_RATE:
            return iter([clip])
        [spans] = vad.segment_batch(clip[None], np.array([len(clip)]), SAMPLE_RATE, **VAD_OPTIONS)
        return (clip[start:end] for start, end in spans)

    def transcribe_all(clips: list[np.ndarray]) -> list[str]:
        # The first segments are recognized while the detector is still finding the rest.
        texts = [pool.map(recognize, segments(clip)) for clip in clips]
        return list(map(" ".join, texts))

    return transcribe_all


def session(threads: int) -> dict[str, object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return {"sess_options": options, "providers": ["CPUExecutionProvider"]}

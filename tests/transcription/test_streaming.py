import itertools

import numpy as np
import pytest
import torch

import asr
from asr.families.characters.model import CharacterModel
from asr.features import FeatureConfig, LogMel
from asr.model.streaming import LEFT_FRAMES
from asr.text.characters import CharacterTokenizer
from asr.transcription.decoding import EncodedBatch
from asr.transcription.options import resolve_options
from asr.transcription.streaming import LOOKAHEAD, Stream, advance, encode_chunks


@pytest.fixture
def untrained(random_network):
    def make(**changes):
        front_end = LogMel(FeatureConfig(20, "running"))
        network = random_network(streaming=True, **changes)
        return CharacterModel(front_end, network, CharacterTokenizer("abcde"), 30)

    return make


def masked_pass(model, clip, chunk_frames):
    """Over the clip's whole chunks"""
    model.network.encoder.chunk_frames = chunk_frames
    features = model.features([clip], ["full"])
    chunks = (len(clip) - LOOKAHEAD) // (chunk_frames * model.frame_length)
    count = chunks * chunk_frames * model.network.encoder.factor
    features = features._replace(frames=features.frames[:, :count], lengths=torch.tensor([count]))
    greedy = {"beam_size": 1, "ctc_weight": float(model.network.transducer is None)}
    return EncodedBatch(model, features, resolve_options(model, greedy), keeps_output=True)


@pytest.mark.parametrize("chunk_frames", [1, 8, LEFT_FRAMES + 6])
@pytest.mark.parametrize("shape", [{}, {"encoder": "transformer"}, {"norm": "power"}], ids=str)
@torch.inference_mode()
def test_chunk_by_chunk_equals_one_masked_pass(untrained, three_utterances, shape, chunk_frames):
    model, outputs = untrained(**shape), []
    stream = Stream(model, chunk_frames * model.frame_seconds, "transcribe")
    stream.samples = three_utterances[: 7 * 16000]
    while stream.has_chunk:
        encoded, stream.level, stream.cache = encode_chunks([stream])
        stream.position += stream.chunk_length
        outputs.append(encoded)
    expected = masked_pass(model, stream.samples, chunk_frames).output
    assert expected.shape[1] > 2 * LEFT_FRAMES
    torch.testing.assert_close(torch.cat(outputs, 1), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_streams_in_one_batch_write_the_masked_text_however_their_samples_are_cut(
    streaming_model, clips, seed
):
    model, random = (
        asr.load(streaming_model, precision="float32").model,
        np.random.default_rng(seed),
    )
    streams = [Stream(model, 0.32, "transcribe") for _ in clips[:3]]
    while any(
        len(stream.samples) < len(clip) for stream, clip in zip(streams, clips, strict=False)
    ):
        for stream, clip in zip(streams, clips, strict=False):
            stream.samples = clip[: len(stream.samples) + random.integers(12_000)]
        advance(streams)
    for stream, clip in zip(streams, clips, strict=False):
        [[expected]] = masked_pass(model, clip, 8).generate([None])
        assert stream.tokens == expected.tokens
        assert len(stream.tokens) > 10


def test_padding_far_past_a_clip_spoils_no_chunk(untrained):
    encoder = untrained().network.encoder
    encoder.chunk_frames, features = 4, torch.randn(2, 1000, 20)
    features[1, 40:] = 0
    together, _ = encoder(features, torch.tensor([1000, 40]))
    alone, _ = encoder(features[1:, :40], torch.tensor([40]))
    torch.testing.assert_close(together[1, :10], alone[0])


def test_partial_text_grows_with_each_chunk_and_the_final_is_the_files(streaming_model, clips):
    recognizer, clip = asr.load(streaming_model), clips[0]
    live = recognizer.listen(vad=False)
    blocks = np.array_split(clip, len(clip) // 800)
    *partials, final = [update for block in blocks for update in live.feed(block)] + live.finish()
    assert len(partials) > len(clip) / 16000
    for before, after in itertools.pairwise(partials):
        assert not after.is_final and after.text.startswith(before.text) and after.end > before.end
    assert final.is_final and final.text == recognizer.transcribe(clip, vad=False).text


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model.encoder": "lstm"}, "reads both ways"),
        ({"start_from": "tiny"}, "Leave out --from"),
        ({"features.centering": "spectrum"}, "leave out features.centering"),
    ],
)
def test_what_needs_the_future_cannot_stream(manifest, tmp_path, settings, cause):
    with pytest.raises(asr.AsrError, match=cause):
        asr.train(manifest, tmp_path, settings={"model.streaming": True, **settings})

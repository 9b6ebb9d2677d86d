import json

import pytest
import torch
import transformers
from click.testing import CliRunner

import asr
from asr.cli.main import main
from asr.families.whisper.convert import load_whisper


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("lacking", [["vocab.json", "merges.txt"], ["*token*", "generation*"]])
def test_an_export_has_openais_tokenizer_files_whatever_its_source_lacked(
    copy_of, miniature, tmp_path, lacking
):
    """transformers 4 reads vocab.json and merges.txt, even where there is a tokenizer.json."""
    source = copy_of(miniature).without("preprocessor_config.json", *lacking)
    exported = asr.export(source.path, tmp_path / "exported")

    def read(folder, name):
        text = (folder / name).read_text(encoding="utf-8").replace("nocaptions", "nospeech")
        return json.loads(text) if name.endswith(".json") else text

    for name in ("vocab.json", "merges.txt", "added_tokens.json"):
        assert read(exported, name) == read(miniature, name)
    for name, keys in {
        "generation_config.json": ["lang_to_id", "task_to_id", "no_timestamps_token_id"],
        "preprocessor_config.json": ["feature_size", "chunk_length", "n_fft", "hop_length"],
        "tokenizer.json": ["pre_tokenizer", "post_processor"],
    }.items():
        ours, theirs = read(exported, name), read(miniature, name)
        assert [ours[key] for key in keys] == [theirs[key] for key in keys]
    ours, theirs = map(transformers.AutoTokenizer.from_pretrained, (exported, miniature))
    assert ours("台語 and <|0.02|>").input_ids == theirs("台語 and <|0.02|>").input_ids


def test_an_export_keeps_the_saved_language_and_task(copy_of, miniature, tmp_path):
    source = copy_of(miniature).edit("generation_config.json", language="Welsh", task="translate")
    exported = asr.export(source.path, tmp_path / "exported", half=True)
    model = load_whisper(exported)
    assert (model.language, model.task) == ("cy", "translate")
    assert next(model.network.parameters()).dtype == torch.float16
    generation = transformers.GenerationConfig.from_pretrained(exported)
    assert (generation.language, generation.task) == ("cy", "translate")


def test_an_export_replaces_only_its_own_unedited_files(copy_of, miniature, tmp_path):
    output = tmp_path / "exported"
    asr.export(miniature, output)
    asr.export(miniature, output, half=True)
    assert str(miniature).encode() not in b"".join(contents(output).values())
    with pytest.raises(asr.AsrError, match="is from another job"):
        asr.export(copy_of(miniature).path, output)
    (output / "generation_config.json").write_text("{}")
    before = contents(output)
    with pytest.raises(asr.AsrError, match=r"generation_config\.json: has been edited"):
        asr.export(miniature, output)
    with pytest.raises(asr.AsrError, match="is an input"):
        asr.export(output, output, overwrite=True)
    assert contents(output) == before
    arguments = ["export", str(miniature), "--output", str(output), "--overwrite"]
    assert CliRunner().invoke(main, arguments).stdout == f"{output}\n"
    assert contents(output)["generation_config.json"] != b"{}"


def test_weights_that_float16_cannot_hold_are_not_halved(copy_of, miniature, tmp_path):
    source = copy_of(miniature)
    source.store(source.weights() | {"model.encoder.layer_norm.bias": torch.full([12], 1e5)})
    with pytest.raises(asr.AsrError, match="too large for float16"):
        asr.export(source.path, tmp_path / "exported", half=True)
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]

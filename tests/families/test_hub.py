import hashlib
import json
import logging
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

import asr
from asr.families.hub import find_file, find_model

CHECKPOINT = Path(__file__).parents[1] / "stored" / "checkpoint-1"
REPOSITORY, COMMIT = "someone/words", "c0ffee" * 6 + "c0de"
SMALL = ["config.json", "generation_config.json", "merges.txt", "vocab.json"]
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
BIN_SHARDS = [f"pytorch_model-0000{number}-of-00002.bin" for number in (1, 2)]
CLUTTER = [
    "README.md",
    "checkpoint-500/config.json",
    "checkpoint-500/model.safetensors",
    "eval_results.json",
    "flax_model.msgpack",
    "model.fp32-00001-of-00002.safetensors",
    "optimizer.pt",
    "trainer_state.json",
    "training_args.bin",
]


class Handler(BaseHTTPRequestHandler):
    """As much of Hugging Face's API as a download needs, for one repository."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        hub, status, error = self.server, 200, None
        hub.requests += 1
        path = self.path.partition("?")[0]
        name = path.partition(f"/resolve/{COMMIT}/")[2]
        if REPOSITORY not in path:
            status, error, body = 401, "RepoNotFound", b""
        elif name and (hub.is_gated or name in hub.failing):
            status, error, body = (401, "GatedRepo", b"") if hub.is_gated else (400, None, b"")
        elif name:
            body = hub.files[name]
        elif "/tree/" in path:
            listing = [
                {"type": "file", "path": name, "size": len(content), "oid": digest(content)}
                for name, content in hub.files.items()
                if "/" not in name or "recursive=true" in self.path.lower()
            ]
            body = json.dumps(
                [*listing, {"type": "directory", "path": "runs", "oid": "0"}]
            ).encode()
        else:
            siblings = [{"rfilename": name} for name in hub.files]
            body = json.dumps({"id": REPOSITORY, "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{digest(body)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    requests, is_gated, failing = 0, False, ()

    def publish(self, names):
        self.files = {name: name.encode() for name in names}


def digest(content):
    return hashlib.sha1(content).hexdigest()


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local stand-in for Hugging Face, and an empty cache."""
    with Hub(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        for name, value in {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path)}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_checkpoint_is_fetched_by_its_id_once_and_then_needs_no_hub(hub, samples):
    hub.files = {path.name: path.read_bytes() for path in CHECKPOINT.iterdir()}
    assert asr.load(REPOSITORY, exact=True).transcribe(samples[0].clip).text == samples[0].text
    hub.requests = 0
    code = (
        f"import sys; from asr.families.hub import find_model; find_model({REPOSITORY!r})\n"
        "print({'huggingface_hub.hf_api', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert hub.requests == 0


@pytest.mark.parametrize(
    ("published", "wanted"),
    [
        (["model.safetensors", "pytorch_model.bin"], ["model.safetensors"]),
        (["pytorch_model.bin"], ["pytorch_model.bin"]),
        ([*SHARDS, *BIN_SHARDS], SHARDS),
        (BIN_SHARDS, BIN_SHARDS),
    ],
)
def test_one_copy_of_the_weights_is_downloaded_and_no_clutter(hub, published, wanted):
    hub.publish([*SMALL, *CLUTTER, *published])
    assert names_in(find_model(REPOSITORY)) == sorted([*SMALL, *wanted])


def test_the_index_tells_which_of_two_sets_of_shards_is_current(hub):
    current = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
    hub.publish([*SMALL, *SHARDS, *current])
    index = {"weight_map": dict(zip("abc", current, strict=True))}
    hub.files["model.safetensors.index.json"] = json.dumps(index).encode()
    assert sorted(path.name for path in find_model(REPOSITORY).glob("*.safetensors")) == current


def test_the_size_of_a_download_is_announced(hub, caplog):
    hub.publish(SMALL)
    hub.files |= {"model.safetensors": bytes(3_000_000), "pytorch_model.bin": bytes(2_000_000)}
    with caplog.at_level(logging.INFO, "asr"):
        find_model(REPOSITORY)
    assert f"Downloading {REPOSITORY} (3 MB)" in caplog.text


@pytest.mark.parametrize("failing", ["generation_config.json", SHARDS[1]])
def test_an_interrupted_download_is_never_taken_for_a_whole_one(hub, failing):
    hub.publish([*SMALL, *SHARDS])
    hub.failing = [failing]
    for _ in range(2):
        with pytest.raises(asr.AsrError, match="could not be fetched"):
            find_model(REPOSITORY)
    hub.failing = []
    assert names_in(find_model(REPOSITORY)) == sorted([*SMALL, *SHARDS])


@pytest.mark.parametrize("is_offline", [False, True])
def test_another_programs_download_is_completed_or_else_used_as_it_is(hub, monkeypatch, is_offline):
    from huggingface_hub import snapshot_download

    hub.publish([*SMALL, "model.safetensors", "pytorch_model.bin"])
    theirs = ["config.json", "pytorch_model.bin", "vocab.json"]
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
    snapshot_download(REPOSITORY, allow_patterns=theirs)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
    expected = theirs if is_offline else sorted({*theirs, *SMALL})
    assert names_in(find_model(REPOSITORY)) == expected


def test_a_further_file_is_fetched_only_when_it_is_asked_for(hub):
    hub.publish([*SMALL, "model.safetensors", "adapter.fra.safetensors", "adapter.nan.safetensors"])
    folder = find_model(REPOSITORY)
    assert not find_file(folder, "adapter.xyz.safetensors").exists()
    assert list(folder.glob("adapter*")) == []
    assert [find_file(folder, "adapter.nan.safetensors")] == list(folder.glob("adapter*"))


def test_a_gated_repository_says_where_to_accept_its_terms_and_how_to_log_in(hub):
    hub.publish([*SMALL, "model.safetensors"])
    hub.is_gated = True
    with pytest.raises(asr.AsrError, match=f"gated.*huggingface.co/{REPOSITORY}.*hf auth login"):
        find_model(REPOSITORY)


def test_a_repository_that_is_not_there_may_be_misspelled_or_private(hub):
    with pytest.raises(asr.AsrError, match=r"no such repository; check the name.*private"):
        find_model("someone/else")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["adapter_config.json", "adapter_model.safetensors"], "adapter; merge it"),
        (["config.json", "model.bin", "vocabulary.json"], "CTranslate2"),
        (["ggml-small.bin"], "whisper.cpp"),
        (["config.json", "README.md"], "has no model.safetensors"),
    ],
)
def test_what_cannot_be_loaded_is_refused_before_any_download(hub, tmp_path, names, message):
    hub.publish(names)
    with pytest.raises(asr.AsrError, match=message):
        find_model(REPOSITORY)
    assert names_in(tmp_path) == []


def test_a_run_without_a_model_is_not_taken_for_a_hub_id(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs/words").mkdir(parents=True)
    with pytest.raises(asr.AsrError, match="runs/words: no model in this folder"):
        find_model("runs/words")
    assert hub.requests == 0


def test_a_timeout_that_is_too_long_for_a_socket_means_no_limit(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    hub.publish([*SMALL, "model.safetensors"])
    assert (find_model(REPOSITORY) / "model.safetensors").is_file()
    assert constants.HF_HUB_ETAG_TIMEOUT == 10**9

import json
import shutil

import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import asr
from asr.cli.main import main


def run(*arguments):
    return CliRunner().invoke(main, ["plot", *map(str, arguments)])


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Runs a command, and gives the figure that it saved."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *a, **k: figures.append(self) or save(self, *a, **k)
    )

    def run_to_figure(*arguments):
        result = run(*arguments, "--output", tmp_path / "a.png")
        assert result.exit_code == 0, result.output or result.exception
        assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
        return figures[-1]

    return run_to_figure


def titles(figure):
    return [axes.get_title() for axes in figure.axes if axes.get_title()]


def test_words_stand_at_their_times_and_dollars_stay_text(draw, tiny_model, samples, tmp_path):
    path = shutil.copy(samples[0].clip.path, tmp_path / "$a_^$.flac")  # Not valid as mathematics
    figure = draw("spectrogram", path, "--model", tiny_model)
    segments = asr.load(tiny_model).transcribe(path, word_timestamps=True).segments
    assert figure.get_suptitle() == path.name
    assert [(text.get_text(), text.xy[0]) for text in figure.axes[0].texts] == [
        (word.word.strip(), pytest.approx((word.start + word.end) / 2))
        for segment in segments
        for word in segment.words
    ]


@pytest.mark.parametrize("kind", ["encoder", "decoder", "cross"])
def test_attention_has_a_labelled_map_for_each_head(draw, tiny_model, samples, kind):
    path = samples[0].clip.path
    figure = draw("attention", path, "--model", tiny_model, "--kind", kind)
    assert titles(figure) == ["layer 0, head 0", "layer 0, head 1"]
    text = asr.load(tiny_model, exact=True).transcribe(path).text.replace(" ", "␣")
    labels = "".join(label.get_text() for label in figure.axes[0].get_yticklabels())
    if kind == "encoder":
        assert figure.axes[0].get_ylim() == (pytest.approx(samples[0].duration, abs=0.01), 0)
    else:
        assert labels == {"decoder": f"<start>{text}", "cross": f"{text}<end>"}[kind]


def test_positions_show_the_encoder_and_the_decoder(draw, tiny_model):
    figure = draw("positions", "--model", tiny_model)
    assert titles(figure)[::2] == ["Encoder: sinusoids", "Decoder: sinusoids"]


def test_curves_show_whatever_each_run_validated_by(draw, tiny_model, tmp_path):
    rows = [{"epoch": n, "loss": 1 / n, "valid_chrf": 10 * n, "valid_bleu": None} for n in (1, 2)]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    panels = {axes.get_title(): axes for axes in draw("curves", tiny_model.parent, tmp_path).axes}
    assert {"validation CER", "learning rate"} < panels.keys()
    assert "validation BLEU" not in panels
    assert len(panels["loss"].lines) == 2
    assert panels["validation chrF"].lines[0].get_xydata().tolist() == [[1, 10], [2, 20]]


def test_each_mistake_is_named_and_draws_nothing(tiny_model, samples, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"epoch": 1}\n[]\n')
    clip = [samples[0].clip.path, "--model", tiny_model]
    for arguments, cause in [
        (["curves", tmp_path], "log.jsonl: No such file"),
        (["curves", tmp_path / "bad.jsonl"], "bad.jsonl:2: not a row"),
        (["attention", *clip, "--head", 2], "there is no head 2"),
        (["attention", *clip, "--duration", 100], "--duration can be at most"),
        (["spectrogram", *clip, "--offset", 50], "sample-01.flac: ends before 50.00 s"),
        (["spectrogram", *clip, "--duration", 0.01], "too little to show"),
    ]:
        result = run(*arguments, "--output", tmp_path / "a.png")
        assert result.exit_code == 1
        assert cause in result.stderr
    assert not (tmp_path / "a.png").exists()


def test_a_picture_is_replaced_only_by_the_same_plot_unless_asked(tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.jsonl").write_text('{"epoch": 1, "loss": 2}\n')
    picture = tmp_path / "curves.svg"

    def curves(name, *flags):
        return run("curves", tmp_path / name, "--output", picture, *flags)

    assert curves("a.jsonl").exit_code == curves("a.jsonl").exit_code == 0
    assert "is from another job" in curves("b.jsonl").stderr
    picture.write_text("retouched")
    assert "has been edited" in curves("a.jsonl").stderr
    assert "is an input" in curves(picture.name, "--overwrite").stderr
    assert picture.read_text() == "retouched"
    assert curves("b.jsonl", "--overwrite").exit_code == 0

import warnings

import pytest
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg

from asr.plotting.canvas import canvas
from asr.plotting.fonts import families_for


def test_chinese_is_drawn_even_with_a_font_installed_after_matplotlib(tmp_path, monkeypatch):
    if not any("NotoSansCJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("Noto Sans CJK is not installed")
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [f for f in manager.ttflist if "DejaVu" in f.name])
    with canvas(tmp_path / "a.png", (2, 1), ["臺灣 ok"]) as figure, warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        title = figure.suptitle("臺灣 ok")
        FigureCanvasAgg(figure).draw()
    assert "CJK" in title.get_fontfamily()[1]


def test_the_font_to_install_is_named(monkeypatch, caplog):
    manager = font_manager.fontManager
    bundled = [font for font in manager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(manager, "ttflist", bundled)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    families_for("café")
    assert not caplog.text
    families_for("臺灣")
    assert "fonts-noto-cjk" in caplog.text

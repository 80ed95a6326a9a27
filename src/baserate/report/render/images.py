"""Charts as files, and as SVG for a page. No window is opened, and pyplot is left alone."""

import hashlib
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from baserate.forks import fork_safe_lock
from baserate.report.render.charts import Chart, Spans
from baserate.report.render.drawing import COLOURS, draw

# In inches. On a phone, the text is still about its natural size.
_WIDTH = 5.0
_HEIGHT = 3.9
_STYLE: dict[str, Any] = {"svg.hashsalt": "baserate", "hatch.linewidth": 0.6, "pdf.fonttype": 42}
_SVG_DPI = 72
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {},
    "svg": {"Date": None, "Creator": None, "Format": None, "Type": None},
    "pdf": {"CreationDate": None},
}
_FOR_DARK_MODE = {"#000000": "currentColor"} | {
    colour: f"var(--series-{number}, {colour})" for number, colour in enumerate(COLOURS[:2])
}
_WIDE_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
_NO_GLYPH = "Glyph |Matplotlib currently"
_lock = fork_safe_lock()  # Matplotlib's settings are global.


def size_of(charts: Sequence[Chart]) -> tuple[float, float]:
    drawings = [chart.drawing for chart in charts]
    rows = [
        len({span.row for span in drawing.spans})
        for drawing in drawings
        if isinstance(drawing, Spans)
    ]
    heights = [1.6 + 0.26 * count for count in rows] + (
        [_HEIGHT] if len(rows) < len(charts) else []
    )
    return _WIDTH, max(heights)


@contextmanager
def _styled(**settings: Any) -> Iterator[None]:
    with _lock, matplotlib.style.context(["default", _STYLE, settings]):
        yield


def image(charts: Sequence[Chart], format: str) -> bytes:
    """All of them side by side, in rows of two or three."""
    columns = 3 if len(charts) > 4 else min(len(charts), 2)
    rows = -(-len(charts) // columns)
    (width, height) = size_of(charts)
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]
    with _styled(**{"font.family": fonts}), warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("always", _NO_GLYPH)
        figure = Figure((columns * width * 1.1, rows * (height + 0.4)), layout="constrained")
        for place, chart in enumerate(charts, 1):
            draw(chart, figure.add_subplot(rows, columns, place))
        figure.savefig(data := io.BytesIO(), format=format, dpi=150, metadata=_UNDATED[format])
    lacking = "No installed font has some of the names' letters. The HTML page shows them."
    texts = (str(warning.message) for warning in raised)
    for text in dict.fromkeys(lacking if re.match(_NO_GLYPH, text) else text for text in texts):
        warnings.warn(text, stacklevel=2)
    return data.getvalue()


def inline_svg(chart: Chart) -> str:
    """With real text, the page's colours, and ids that no other picture has."""
    with (
        _styled(**{"svg.fonttype": "none", "font.family": "DejaVu Sans"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", _NO_GLYPH)  # The browser has the fonts.
        figure = Figure(size_of([chart]), dpi=_SVG_DPI)
        FigureCanvasSVG(figure)
        draw(chart, figure.add_subplot(), with_title=False)
        # Left to savefig, the layout would draw everything twice.
        ConstrainedLayoutEngine().execute(figure)
        figure.savefig(
            file := io.StringIO(), format="svg", transparent=True, metadata=_UNDATED["svg"]
        )
    text = re.sub(r"(?s)^.*?(?=<svg)|<style.*?</style>|<!--.*?-->", "", file.getvalue())
    prefix = hashlib.blake2s(text.encode(), digest_size=4).hexdigest()

    def restyled(found: re.Match[str]) -> str:
        tag = re.sub(r' id="[\w.]+_\d+"', "", found[0])
        tag = re.sub(r'( id="|href="#|url\(#)', rf"\1p{prefix}", tag)
        tag = re.sub("#[0-9a-f]{6}", lambda colour: _FOR_DARK_MODE.get(colour[0], colour[0]), tag)
        tag = re.sub(r"(\.\d\d)\d+", r"\1", tag) if tag.startswith(("<path", "<use")) else tag
        return " ".join(tag.split())

    # Users' text has its < and > escaped, so these patterns touch only tags.
    text = re.sub(r">\s+<", "><", re.sub("<[^>]*>", restyled, text))
    return re.sub(
        r'^<svg[^>]*(viewBox="[^"]*")[^>]*>', r'<svg \1 aria-hidden="true">', text
    ).strip()

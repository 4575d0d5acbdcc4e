"""The report as one self-contained HTML page, which shows mathtext without scripts."""

import base64
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup
lazy from matplotlib import style
lazy from matplotlib.figure import Figure

from smallsample.plotting.customization import contains_mathtext

_SIMPLE_SYMBOL = re.compile(r"(?<!\\)\$([A-Za-z])(?:_([A-Za-z0-9]))?\$")  # such as $p_d$


def render_label(label: str) -> Markup:
    """Render `label` as escaped HTML, or as an SVG image if it has more than simple symbols."""
    if not contains_mathtext(_SIMPLE_SYMBOL.sub("", label)):
        text = _SIMPLE_SYMBOL.sub(r"<i>\1<sub>\2</sub></i>", str(Markup.escape(label)))
        return Markup(text.replace("<sub></sub>", "").replace(r"\$", "$"))

    svg = io.BytesIO()
    with style.context(["default", {"svg.hashsalt": "smallsample"}]):
        figure = Figure()
        figure.text(0, 0, label, size=10)
        figure.savefig(
            svg,
            format="svg",
            bbox_inches="tight",
            pad_inches=0.01,
            transparent=True,
            metadata={"Date": None},
        )
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return Markup('<img class="label" src="{}" alt="{}">').format(source, label)


TEMPLATE_PATH = Path(__file__).with_name("page.html")


def render_page(
    title: str,
    titles: Sequence[str],
    content_paths: Iterable[Path],
    study: str,
    image_paths: Mapping[str, Path],
) -> str:
    """Render the sections in the stages' `content_paths`, in the order of `titles`.

    `study` is the text of the study file, and `image_paths` maps each figure to its PNG file.
    """
    sections = [section for path in content_paths for section in json.loads(path.read_bytes())]
    sections.sort(key=lambda section: titles.index(section["title"]))

    labels = {name: label for section in sections for name, label in section["labels"].items()}
    rendered_labels = {name: render_label(label) for name, label in labels.items()}

    return render_template(
        TEMPLATE_PATH.name,
        title=title,
        sections=sections,
        study=study,
        labels=rendered_labels,
        embed_image=lambda name: encode_png(image_paths[name].read_bytes()),
    )


def encode_png(image: bytes) -> str:
    """Encode the PNG `image` as a data URL."""
    return "data:image/png;base64," + base64.b64encode(image).decode()


def render_template(name: str, **variables: object) -> str:
    """Render the template `name` of this package, escaping all text in `variables`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_PATH.parent),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(name).render(variables)

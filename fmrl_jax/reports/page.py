"""The report: one HTML file that opens offline."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import jinja2

from fmrl_jax.reports.tables import Table


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    png: str
    """In base 64."""

    @classmethod
    def of(cls, figure: Any, title: str, caption: str) -> "Plot":
        """Draw a matplotlib figure."""
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
        return cls(title, caption, base64.b64encode(image.getvalue()).decode())


def render_page(result: dict[str, Any], plots: list[Plot], scores: Table, **extras: Any) -> str:
    """Fill in the command's ``report.html``, which also gets the ``extras``."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fmrl_jax", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    name = "report" if "parts" in result else result["command"]
    return templates.get_template(f"commands/{name}/report.html").render(
        result=result, data=result["data"], scores=scores, plots=plots, **extras
    )

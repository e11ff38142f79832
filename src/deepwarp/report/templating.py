"""The filling of a page's template, which escapes whatever it is given."""

import jinja2

import deepwarp
from deepwarp.report.wording import HEADINGS, plain, with_error


def render_page(template: str, **content: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("deepwarp.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    environment.globals |= {"headings": HEADINGS, "with_error": with_error}
    page = environment.get_template(template).render(content, version=deepwarp.__version__)
    return page.encode(errors="replace")

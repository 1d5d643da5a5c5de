"""HTML from the files in `templates`. Every value is escaped, so text stays text."""

import jinja2

from rsvqa_ext.apps.drawing import palette
from rsvqa_ext.apps.drawing.display import data_url, percent

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("rsvqa_ext.apps"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(data_url=data_url, percent=percent, grouped="{:,.0f}".format)


def render(template: str, /, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(values, palette=palette)

"""`rsvqa_ext.report`: one HTML file about one run or several."""

from rsvqa_ext.apps.reporting.document import report

__all__ = ["report"]

"""What the functions behind the commands take as a run."""

from rsvqa_ext.inference import Answerer
from rsvqa_ext.inference.answerer import Location

RunSource = Location | Answerer


def opened(run: RunSource) -> Answerer:
    """A folder is opened with the defaults. For others, pass what `rsvqa_ext.load` returns."""
    return run if isinstance(run, Answerer) else Answerer(run)

"""Using a trained run: asking, predicting and scoring."""

from rsvqa_ext.inference.answerer import Answer, Answerer, Evaluation

load = Answerer

__all__ = ["Answer", "Answerer", "Evaluation", "load"]

"""Methods that spread labels along the edges and train nothing. They ignore the edges' direction."""

from nodewise.propagation.correction import CorrectAndSmooth, correct_and_smooth, tune_correct_and_smooth
from nodewise.propagation.spreading import label_propagation, pseudo_labels, reached, tune_label_propagation

__all__ = [
    "CorrectAndSmooth",
    "correct_and_smooth",
    "label_propagation",
    "pseudo_labels",
    "reached",
    "tune_correct_and_smooth",
    "tune_label_propagation",
]

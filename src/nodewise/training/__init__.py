"""One training loop. Tricks attach to it through the batches, the classifier and the loss."""

from nodewise.training.classifier import Classifier
from nodewise.training.loop import Epoch, History, Progress, train

__all__ = ["Classifier", "Epoch", "History", "Progress", "train"]

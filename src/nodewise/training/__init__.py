"""One training loop. Tricks attach to it through the batch source, the classifier and the objective."""

from nodewise.training.batch import Inputs
from nodewise.training.classifier import Classifier, Inference
from nodewise.training.history import Epoch, History
from nodewise.training.loop import Progress, Stop, train

__all__ = ["Classifier", "Epoch", "History", "Inference", "Inputs", "Progress", "Stop", "train"]

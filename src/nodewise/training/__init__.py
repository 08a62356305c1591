"""One training loop. Tricks attach to it through the batch source, the classifier and the objective."""

from nodewise.training.batch import Inputs
from nodewise.training.classifier import Classifier, Inference
from nodewise.training.loop import Progress, train
from nodewise.training.state import Epoch, History

__all__ = ["Classifier", "Epoch", "History", "Inference", "Inputs", "Progress", "train"]

"""Training the Definition 3 network, and comparing it with the constructed one and with an FNO."""

from ..report import write_comparison as write_comparison
from .checkpoint import load_trained as load_trained
from .comparison import compare as compare
from .fno import fno_installed as fno_installed
from .network import TrainedOperator as TrainedOperator
from .run import Trained as Trained, train as train

"""The neural operator of Definition 3, constructed as in section 4.5.3: no training and no mesh.

Each folder uses only those before it: bases, green, network, evaluate, construct, fbsde.
"""

from .construct import BUILDS as BUILDS, build as build, sample_members as sample_members, solve as solve
from .evaluate import (
    NeuralOperator as NeuralOperator,
    OperatorSolutions as OperatorSolutions,
    ReducedBasis as ReducedBasis,
    specialise as specialise,
)
from .frozen import Device as Device, as_device as as_device
from .network import CNO as CNO, PolynomialNetwork as PolynomialNetwork
from .storage import load_operator as load_operator, save_operator as save_operator

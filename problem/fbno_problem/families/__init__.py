"""Families of data: their parameters, random fields, and rows of parameter values."""

from .family import Family as Family
from .rows import Rows as Rows, arranged as arranged, names_of as names_of
from .sobolev import RandomFields as RandomFields, SobolevBall as SobolevBall

"""Domains. domain.py has the interface, and shapes.py the list of shapes."""

from .cad import generate_mesh as generate_mesh, gmsh_session as gmsh_session
from .domain import Domain as Domain, Surface as Surface, show_point as show_point
from .sampling import cube as cube, norm as norm, sphere as sphere, unit as unit
from .shapes import as_domain as as_domain
from .solid import Solid as Solid
from .starlike import (
    Ellipsoid as Ellipsoid,
    Star as Star,
    Starlike as Starlike,
    Superellipsoid as Superellipsoid,
)
from .tubes import Ball as Ball, Capsule as Capsule, Shell as Shell, Torus as Torus, Tube as Tube

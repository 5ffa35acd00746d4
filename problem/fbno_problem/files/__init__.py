"""Reading problems and points, writing a file whole, and locking one against other jobs."""

from .locks import LockedError as LockedError, exclusive as exclusive
from .reading import load as load, read_points as read_points
from .writing import replacing as replacing, write_whole as write_whole

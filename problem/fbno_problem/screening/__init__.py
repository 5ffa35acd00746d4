"""What the data show before any solve: where they are undefined, and where they have narrow features."""

from .definedness import has_kinks as has_kinks, is_root as is_root, require_defined as require_defined
from .features import Features as Features, is_smooth as is_smooth, narrow_features as narrow_features

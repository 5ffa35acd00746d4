"""Narrow features of the data: peaks, ridges and layers that a solver's samples could step over.

Each subexpression that could make one is searched alone, so that no background hides it. The search is branch
and bound: a box is split while its interval enclosure goes well beyond the values at points around it. A
step is not a feature, because points on its two sides show it.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..arrays import Array
from ..domains import Domain, norm
from ..expressions import (
    MAX_DEGREE,
    ZERO,
    Expression,
    Interval,
    apply,
    coordinates,
    derivative,
    enclose,
    enclose_on_boxes,
    evaluate,
)
from .definedness import is_root

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

# By dimension, how often the bounding box is halved before a box can be narrow. Any solver sees wider ones.
_FIRST_LEVEL = {2: 6, 3: 5, 4: 3, 5: 3}
_LAST_LEVEL = 30  # a billionth of the domain
# A box hides something if its enclosure passes its samples by this share of the subexpression's range.
_HIDDEN = 1 / 8
# A box that the boundary cuts has fewer samples, and its enclosure holds more: it must pass them by more.
_CUT = 4
_ROUNDING = 1e-10
# The samples are the corners of the box, enlarged by these factors. One set alone may hit a peak by luck.
# On the boundary the corners fall on a line or a surface, where luck is likelier, so the sets lie further apart.
_ENLARGEMENTS, _BOUNDARY_ENLARGEMENTS = (1.25, 1.7), (1.25, 2.4)
# Of the corners that are moved to the boundary, those count that land this share as far out as the furthest.
_OUTER = 0.5
# When a peak stops hiding, a cube of this many boxes across holds most of it.
_BOXES_ACROSS = 4
_WIDTHS_IN_CUBE = {False: 2, True: 5}  # that cube's side over the peak's width, inside and on the boundary
_SKIRTS = 1.4  # a block this many cubes across, as high as a peak, holds more than its mass
# A long ridge needs more boxes than this. Then a sample of them is followed, each standing for several.
_MOST_BOXES = 4096
# A function is gentle if its argument changes by at most its own unit over this share of the domain's size.
_GENTLE_LENGTH = 1 / 25
# Kinks that cancel can leave a narrow hat. A sum of more terms than this is a series, and not such a hat.
_MOST_KINKS = 12
# Waves and polynomials of at most this degree cannot make a lone peak under a tenth of the domain's size wide.
_SMOOTH_DEGREE = 50
# The degree of a function with a pole in the complex plane, over its argument's change in units.
_NEAR_POLE = 3
_MEMBERS_AT_ONCE, _BOXES_AT_ONCE, _RANGE_SAMPLES = 64, 8192, 256


@dataclass(frozen=True)
class Features:
    """Each array has a row for each feature. A ridge is a chain of them."""

    members: Indices
    """Whose feature it is, as a row of the parameter values that were given."""
    centres: Array
    widths: Array
    """From a third of the width at half height to twice it. On the boundary, from a fifth to three times."""
    masses: Array
    """A generous estimate of the integral that is lost with it: over the domain, or over the boundary."""
    extents: Array
    """The volume, or area, of all that member's features of the same subexpression, such as a whole ridge."""

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, which: Indices | Mask) -> Features:
        return Features(*(array[which] for array in vars(self).values()))

    @staticmethod
    def join(parts: Sequence[Features], dimension: int) -> Features:
        none = Features(np.zeros(0, dtype=np.int64), np.zeros((0, dimension)), *np.zeros((3, 0)))
        return Features(*map(np.concatenate, zip(*(vars(p).values() for p in (none, *parts)), strict=True)))


class _Found(NamedTuple):
    features: Features
    """With volumes or areas for masses."""
    steep: bool
    """Whether the subexpression changes abruptly anywhere, be it only by a step."""


def narrow_features(
    expression: Expression,
    domain: Domain,
    values: Mapping[str, Array],
    on_boundary: bool = False,
    u: tuple[Array, Array] | None = None,
    widest: float = np.inf,
) -> Features:
    """The features in the domain or on its boundary, for members with these values (members,) of the parameters.

    For alpha, `u` has each member's least and greatest u. Features above the width `widest` are left out.
    Smooth expressions cost next to nothing, and features that no parameter moves are sought once.
    """
    ranges = {name: Interval(np.ravel(column), np.ravel(column)) for name, column in values.items()}
    if u is not None:
        ranges["u"] = Interval(*map(np.ravel, u))
    count = max((len(low) for low, _ in ranges.values()), default=1)
    ranges = {
        name: Interval(*(np.broadcast_to(end, count) for end in ends))
        for name, ends in ranges.items()
        if name in expression.symbols
    }
    parts = []
    for found, shared in _in_subexpressions(expression, domain, ranges, count, on_boundary) if count else ():
        own = np.flatnonzero(found.widths <= widest)
        copies = found[np.tile(own, count if shared else 1)]
        parts.append(replace(copies, members=np.repeat(np.arange(count), len(own))) if shared else copies)
    found = Features.join(parts, domain.dimension)
    heights = np.empty(len(found))
    for start in range(0, len(found), _BOXES_AT_ONCE):
        some = slice(start, start + _BOXES_AT_ONCE)
        members, sides = found.members[some], _WIDTHS_IN_CUBE[on_boundary] * found.widths[some]
        others = {name: Interval(low[members], high[members]) for name, (low, high) in ranges.items()}
        low, high = enclose_on_boxes(expression, found.centres[some], sides, others)
        with np.errstate(invalid="ignore"):
            heights[some] = np.fmin(high - low, np.inf)
    return replace(found, masses=heights * found.masses)[heights > 0]


@lru_cache(256)
@np.errstate(all="ignore")
def is_smooth(expression: Expression, domain: Domain, ranges: tuple[tuple[str, float, float], ...]) -> bool:
    """Whether it is shown to have no kink and no peak of any width that a few hundred nodes could step over.

    `ranges` has each parameter's name and ends. Any other symbol may take any value.
    """
    axes = coordinates(domain.dimension)
    box = {name: Interval(np.array(-np.inf), np.array(np.inf)) for name in expression.symbols}
    box |= {name: Interval(np.array(low), np.array(high)) for name, low, high in ranges}
    box |= {name: Interval(*ends) for name, ends in zip(axes, domain.bounds.T, strict=True)}
    degrees: dict[Expression, float] = {}
    for node in expression.nodes:
        own = [degrees[arg] for arg in node.args]
        if node.symbols.isdisjoint(axes) or not own:
            degrees[node] = float(not node.symbols.isdisjoint(axes))
        elif _suspect(node, set(), set(), box, domain) is not None:
            return False
        elif node.op in ("sin", "cos", "exp", "sinh", "cosh"):
            degrees[node] = own[0] + _steepness(node.args[0], box, domain)
        elif node.op in ("tanh", "div", "log", "sqrt"):
            unit = 1.0 if node.op == "tanh" else enclose(node.args[-1], box).least_magnitude
            steepness = _steepness(node.args[-1], box, domain)
            degrees[node] = sum(own) + (_NEAR_POLE * float(steepness / unit) if steepness else 0)
        elif node.op == "pow":
            degrees[node] = own[0] * node.args[1].value
        else:
            degrees[node] = max(own) if node.op == "add" else sum(own)
    return degrees[expression] <= _SMOOTH_DEGREE


def _in_subexpressions(
    expression: Expression, domain: Domain, ranges: Mapping[str, Interval], count: int, on_boundary: bool
) -> Iterator[tuple[Features, bool]]:
    """The features of each subexpression, and whether all members share them."""
    axes = dict(zip(coordinates(domain.dimension), map(Interval, *domain.bounds, strict=True), strict=True))
    everywhere = axes | {name: Interval(low.min(), high.max()) for name, (low, high) in ranges.items()}
    steep: set[Expression] = set()
    kinked: set[Expression] = set()
    cutoffs = _cutoffs(expression)
    for node in expression.nodes:
        if not node.args or node.symbols.isdisjoint(axes):
            continue
        if node.op in ("abs", "min", "max", "sign") or kinked.intersection(node.args):
            kinked.add(node)
        suspect = _suspect(node, steep, kinked, everywhere, domain)
        if suspect is None and steep.intersection(node.args):
            steep.add(node)
        for part in dict.fromkeys([suspect, *([] if node in cutoffs else _sides_of_kink(node, axes))]):
            if part is None:
                continue
            if moving := part.symbols & ranges.keys():
                middles = {name: (ranges[name].low + ranges[name].high) / 2 for name in moving}
                found = _search_members(part, domain, middles, count, on_boundary)
            else:
                found = _search_once(part, domain, on_boundary)
            yield found.features, not moving
            if found.steep and part is suspect:
                steep.add(node)


def _cutoffs(expression: Expression) -> set[Expression]:
    """Each max(0, s) that is only raised to powers from 2 up, and whose s stands nowhere else.

    Where it is zero there is nothing for other terms to cancel, however thin a sliver that is.
    """
    users: dict[Expression, list[Expression]] = defaultdict(list)
    for node in expression.nodes:
        for arg in node.args:
            users[arg].append(node)

    def is_cutoff(node: Expression) -> bool:
        powers = [
            user.op == "pow" and user.args[1].op == "number" and user.args[1].value >= 2
            for user in users[node]
        ]
        alone = all(arg is ZERO or users[arg] == [node] for arg in node.args)
        return len(node.args) == 2 and ZERO in node.args and alone and bool(powers) and all(powers)

    return {node for node in expression.nodes if node.op == "max" and is_cutoff(node)}


def _sides_of_kink(node: Expression, axes: Collection[str]) -> list[Expression]:
    """Each side of a kink, as a function that is zero on the other.

    If one is a small island, other terms can cancel all the rest, as in s + abs(s) or s + sqrt(s^2 + 1e-16).
    """
    if node.op in ("abs", "sign"):
        switch = node.args[0]
    elif node.op in ("min", "max"):
        switch = node.args[0] - (node.args[1] if len(node.args) == 2 else apply(node.op, *node.args[1:]))
    elif is_root(node):
        terms = node.args[0].args if node.args[0].op == "add" else node.args[:1]
        varying = [term for term in terms if not term.symbols.isdisjoint(axes)]
        if len(varying) != 1 or varying[0].op != "pow" or varying[0].args[1].value != 2:
            return []
        switch = varying[0].args[0]
    else:
        return []
    return [apply(side, switch, 0) for side in ("max", "min")]


def _suspect(
    node: Expression,
    steep: set[Expression],
    kinked: set[Expression],
    box: Mapping[str, Interval],
    domain: Domain,
) -> Expression | None:
    """The part of an operation that may be narrow even if its arguments are not."""
    axes = coordinates(domain.dimension)
    if node.op in ("add", "mul"):
        rough = [arg for arg in node.args if arg in steep or arg in kinked]
        if len(rough) > _MOST_KINKS:  # a series under one envelope is as narrow as that envelope
            envelopes = [steep.intersection(arg.args if arg.op == "mul" else [arg]) for arg in rough]
            rough = [
                arg for arg, own in zip(rough, envelopes, strict=True) if own and envelopes.count(own) == 1
            ]
        return apply(node.op, *rough) if len(rough) > 1 else None
    if node.op == "div" and node.args[1].symbols.isdisjoint(axes):
        return None
    if steep.intersection(node.args):
        return node
    whole_power = node.op == "pow" and node.args[1].value in range(1, MAX_DEGREE + 1)
    if node.op in ("sin", "cos") or whole_power:  # waves and polynomials show themselves everywhere
        return node if whole_power and node.args[0] in kinked else None
    if node.op in ("exp", "sinh", "cosh", "tanh"):
        argument, unit = node.args[0], 1.0
    elif node.op in ("div", "log", "sqrt"):
        argument = node.args[-1]
        unit = enclose(argument, box).least_magnitude
    else:
        return node
    return None if _steepness(argument, box, domain) * _GENTLE_LENGTH <= unit else node


def _steepness(expression: Expression, box: Mapping[str, Interval], domain: Domain) -> float:
    """A bound on how much it changes over the domain's size."""
    slopes = [enclose(derivative(expression, name), box).magnitude for name in coordinates(domain.dimension)]
    return float(np.linalg.norm(slopes) * domain.size)


@lru_cache(256)
def _search_once(suspect: Expression, domain: Domain, on_boundary: bool) -> _Found:
    return _BranchAndBound(suspect, domain, {}, 1, on_boundary).run()


def _search_members(
    suspect: Expression, domain: Domain, values: Mapping[str, Array], count: int, on_boundary: bool
) -> _Found:
    parts, steep = [], False
    for start in range(0, count, _MEMBERS_AT_ONCE):
        some = {name: column[start : start + _MEMBERS_AT_ONCE] for name, column in values.items()}
        found = _BranchAndBound(
            suspect, domain, some, min(count - start, _MEMBERS_AT_ONCE), on_boundary
        ).run()
        parts.append(replace(found.features, members=start + found.features.members))
        steep |= found.steep
    return _Found(Features.join(parts, domain.dimension), steep)


class _BranchAndBound:
    """Branch and bound for one subexpression and some members, a level at a time.

    A box is a row of integers: its member, and then its position in that level's grid.
    """

    def __init__(
        self, suspect: Expression, domain: Domain, values: Mapping[str, Array], count: int, on_boundary: bool
    ) -> None:
        self.suspect, self.domain, self.values, self.on_boundary = suspect, domain, values, on_boundary
        self.corners = np.array(list(itertools.product((0, 1), repeat=domain.dimension)))
        self.least, self.greatest = np.full(count, np.inf), np.full(count, -np.inf)
        """Of each member's values so far."""
        everyone, inner = np.arange(count), domain.interior(_RANGE_SAMPLES)[None]
        self.sample(everyone, domain.boundary(_RANGE_SAMPLES).points[None])
        if not on_boundary:
            self.sample(everyone, inner)
        self.least_range, self.thinned = np.zeros(count), np.zeros(count, dtype=bool)
        if on_boundary:  # g may be constant there, while its enclosures also hold what it does nearby
            gaps = np.abs(self.evaluate(everyone, inner) - self.least[:, None])
            self.least_range = np.median(np.nan_to_num(gaps, posinf=0), axis=1)

    def evaluate(self, members: Indices, points: Array) -> Array:
        return evaluate(self.suspect, points, {name: v[members, None] for name, v in self.values.items()})

    def sample(self, members: Indices, points: Array) -> Interval:
        """For each row of points (boxes, n, d), the values' hull. Points are moved to the boundary, or left out."""
        flat = points.reshape(-1, self.domain.dimension)
        if self.on_boundary:
            feet = self.domain.nearest(flat).points.reshape(points.shape)
            # Corners along the normal would land on the middle, whatever the enlargement.
            reach = norm(feet - feet.mean(axis=1, keepdims=True))
            are_corners = points.shape[1] == len(self.corners)
            outer = reach >= (_OUTER if are_corners else 0) * reach.max(axis=1, keepdims=True)
            values = np.where(outer, self.evaluate(members, feet), np.nan)
        else:
            inside = self.domain.inside(flat).reshape(points.shape[:2])
            values = np.where(inside, self.evaluate(members, points), np.nan)
        low = np.fmin.reduce(values, axis=1, initial=np.inf)
        high = np.fmax.reduce(values, axis=1, initial=-np.inf)
        np.minimum.at(self.least, members, low)
        np.maximum.at(self.greatest, members, high)
        return Interval(low, high)

    def centres(self, positions: Indices, side: float) -> Array:
        return np.asarray(self.domain.bounds.mean(axis=0) - self.domain.size + side * (positions + 0.5))

    def threshold(self, members: Indices) -> Array:
        spread = np.fmax(self.greatest - self.least, self.least_range)
        return np.asarray(_HIDDEN * spread + _ROUNDING * np.nan_to_num(np.abs(self.least), posinf=0))[members]

    def only_outside(self) -> Mask:
        """The members with very many boxes, and not one sample that differs: what those enclose is outside."""
        return np.asarray(self.thinned & (self.least == self.greatest))

    def examine(self, boxes: Indices, side: float, narrow: bool) -> tuple[Mask, Mask]:
        """Whether each box is steep, and whether it must be split."""
        members, centres = boxes[:, 0], self.centres(boxes[:, 1:], side)
        own = {name: Interval(column[members], column[members]) for name, column in self.values.items()}
        low, high = enclose_on_boxes(self.suspect, centres, side, own)
        steep = ~(high - low <= self.threshold(members))  # comparisons are negated, so that NaN counts
        diagonal = side * self.domain.dimension**0.5
        if steep.any():
            depth = self.domain.distance(centres[steep])
            steep[steep] = (np.abs(depth) if self.on_boundary else -depth) <= diagonal / 2
        if not steep.any():
            return steep, steep
        members, centres, low, high = members[steep], centres[steep, None], low[steep], high[steep]
        if not narrow:
            self.sample(members, centres)
            return steep, steep
        hulls = [
            self.sample(members, centres + factor * side * (self.corners - 0.5))
            for factor in (_BOUNDARY_ENLARGEMENTS if self.on_boundary else _ENLARGEMENTS)
        ]
        excess = np.max([np.maximum(high - hull.high, hull.low - low) for hull in hulls], axis=0)
        split, threshold = steep.copy(), self.threshold(members)
        steep[split] = ~(high - low <= threshold)
        cut = self.on_boundary | (self.domain.distance(centres[:, 0]) < diagonal)
        outside = cut & self.only_outside()[members]
        split[split] = ~outside & ~(excess <= threshold * np.where(cut, _CUT, 1)) & ~(high - low <= threshold)
        return steep, split

    @np.errstate(invalid="ignore", over="ignore")
    def run(self) -> _Found:
        d, count = self.domain.dimension, len(self.least)
        boxes = np.column_stack([np.arange(count), np.zeros((count, d), dtype=np.int64)])
        shares, parts, any_steep = np.ones(count), [], False
        for level in range(1, _LAST_LEVEL + 1):
            side, narrow = 2 * self.domain.size / 2**level, level >= _FIRST_LEVEL[d]
            children = np.repeat(boxes, len(self.corners), axis=0)
            children[:, 1:] = 2 * children[:, 1:] + np.tile(self.corners, (len(boxes), 1))
            blocks = np.array_split(children, len(children) // _BOXES_AT_ONCE + 1)
            steep, split = np.hstack([self.examine(block, side, narrow) for block in blocks])
            any_steep |= narrow and bool(steep.any())
            split &= level < _LAST_LEVEL
            if level > _FIRST_LEVEL[d]:
                last = ~_near(boxes, children[split])
                last &= ~self.only_outside()[boxes[:, 0]]
                parts.append(self.merged(boxes[last], shares[last], 2 * side))
            boxes, shares = children[split], np.repeat(shares, len(self.corners))[split]
            if narrow:
                boxes, shares = _thinned(boxes, shares)
                self.thinned[boxes[shares > 1, 0]] = True
            if not len(boxes):
                break
        found = Features.join(parts, d)
        extents = np.bincount(found.members, found.extents, count)[found.members]
        return _Found(replace(found, extents=extents), any_steep)

    def merged(self, boxes: Indices, shares: Array, side: float) -> Features:
        """One feature for the last hiding boxes in each cube."""
        d, width = self.domain.dimension, _BOXES_ACROSS * side
        keys = np.column_stack([boxes[:, 0], boxes[:, 1:] // _BOXES_ACROSS])
        _, first, group, counts = np.unique(
            keys, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        sums = np.zeros((len(first), d))
        np.add.at(sums, group.ravel(), self.centres(boxes[:, 1:], side))
        power = d - self.on_boundary
        return Features(
            members=boxes[first, 0],
            centres=sums / counts[:, None],
            widths=np.full(len(first), width / _WIDTHS_IN_CUBE[self.on_boundary]),
            masses=shares[first] * (_SKIRTS * width) ** power,
            extents=shares[first] * (width / 2) ** power,
        )


def _near(boxes: Indices, children: Indices) -> Mask:
    """Whether a child of the same member lies within two boxes. Those around a peak hold only its skirts."""
    apart = [10, *[1] * (boxes.shape[1] - 1)]
    parents = np.column_stack([children[:, 0], children[:, 1:] // 2])
    return np.asarray(KDTree(parents * apart).query(boxes * apart, p=np.inf, distance_upper_bound=3)[0] <= 2)


def _thinned(boxes: Indices, shares: Array) -> tuple[Indices, Array]:
    """About _MOST_BOXES for each member, chosen by position alone, and how many each then stands for."""
    kept = np.minimum(_MOST_BOXES / np.bincount(boxes[:, 0])[boxes[:, 0]], 1)
    cubes = boxes[:, 1:] // _BOXES_ACROSS
    lots = (cubes @ np.sqrt([2, 3, 5, 7, 11])[: cubes.shape[1]]) % 1
    return boxes[lots < kept], (shares / kept)[lots < kept]

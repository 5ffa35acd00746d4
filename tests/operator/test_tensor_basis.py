"""The short ways of summing a tensor basis, against its plain table of every function at every point."""

import numpy as np
import pytest
import torch

from fbno_operator.bases import make_tensor_basis


def chebyshev_basis(shape, index=None):
    return make_tensor_basis([np.eye(count)[None] for count in shape], index)


def draw(basis, members, count):
    random = torch.Generator().manual_seed(0)
    points = 2 * torch.rand(count, len(basis.shape), generator=random, dtype=torch.float64) - 1
    points[:2] = torch.tensor([[-1.0], [1.0]])
    return torch.randn(members, basis.size, generator=random, dtype=torch.float64), points


def assert_close(found, expected):
    assert (found - expected).abs().max() < 1e-12 * expected.abs().max()


@pytest.mark.parametrize("derivative", [(), (0,), (0, 0), (0, 2)])
@pytest.mark.parametrize("extent", [1, 0.3])
def test_many_points_are_summed_slab_by_slab_to_rounding(derivative, extent):
    basis = chebyshev_basis((40, 4, 3))
    coefficients, points = draw(basis, 3, 1500)
    points *= extent  # which leaves some slabs empty
    assert_close(basis(coefficients, points, derivative), coefficients @ basis.matrix(points, derivative).T)
    assert_close(basis.tabulated(points)(coefficients), coefficients @ basis.matrix(points).T)
    assert max(slab.size for _, slab in basis._slabs(0)) < basis.size


@pytest.mark.parametrize("shape", [(7, 5), (7, 5, 6), (3, 4, 5, 6)])
@pytest.mark.parametrize("size", [1, 9, 30])
def test_a_subset_sums_only_its_own_products(shape, size):
    index = np.random.default_rng(0).permutation(np.prod(shape))[:size]
    basis, whole = chebyshev_basis(shape, torch.from_numpy(index)), chebyshev_basis(shape)
    coefficients, points = draw(basis, 3, 50)
    degrees = np.array(np.unravel_index(index, shape)).T
    expected = coefficients @ torch.cos(torch.from_numpy(degrees)[:, None] * points.acos()).prod(dim=2)
    assert_close(basis(coefficients, points), expected)
    assert_close(whole(basis.filled(coefficients), points), expected)

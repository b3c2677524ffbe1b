import numpy as np
import pytest

from fmrl_jax.backend.convolution import by_patches, directly


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (4, 2), (3, 1)])
def test_patches_give_the_true_convolution(size, stride):
    random = np.random.default_rng(0)
    image, kernel = (random.normal(size=x).astype("f4") for x in ((21, 26, 3), (size, size, 3, 5)))
    found, wanted = (apply(image, kernel, stride) for apply in (by_patches, directly))
    np.testing.assert_allclose(found, wanted, atol=1e-4)

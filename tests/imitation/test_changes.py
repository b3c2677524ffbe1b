import re

import jax
import numpy as np
import pytest
from scipy import fft, ndimage

from fmrl_jax import InputError
from fmrl_jax.data.files.frames import picture
from fmrl_jax.imitation import changes, impact
from fmrl_jax.pretrained.vision import FeatureDistance, load_resnet, stages

IMAGE = np.random.default_rng(0).uniform(0, 255, (2, 20, 27)).astype(np.float32)


@pytest.mark.parametrize("name", changes.NATURAL)
def test_a_change_grows_from_nothing_with_its_strength(name):
    apply = jax.jit(jax.vmap(changes.NATURAL[name], (None, 0)))
    none, some, more = np.abs(apply(IMAGE, np.array([0, 0.4, 0.8])) - IMAGE).mean(axis=(1, 2, 3))
    assert none < 0.01 < some < more


def test_changes_match_scipy_s():
    linear, inside = {"order": 1, "mode": "nearest"}, np.s_[:, 6:-6, 6:-6]
    turned = ndimage.rotate(IMAGE, 10, (1, 2), reshape=False, **linear)
    np.testing.assert_allclose(changes.rotation(IMAGE, 10.0), turned, atol=0.01)
    moved = ndimage.shift(IMAGE, (0, 1.5, 1.5), **linear)
    np.testing.assert_allclose(changes.shift(IMAGE, 1.5), moved, atol=0.01)
    blurred = ndimage.gaussian_filter(IMAGE, (0, 1, 1), truncate=6)
    np.testing.assert_allclose(changes.blur(IMAGE, 1.0)[inside], blurred[inside], atol=0.01)
    block = fft.dctn(np.asarray(changes.compression(IMAGE, 5.0))[1, 8:16, 16:24], norm="ortho")
    counts = block / (5 * (1 + np.add.outer(range(8), range(8))))
    np.testing.assert_allclose(counts, counts.round(), atol=1e-3)


def test_impact_is_the_same_whatever_is_added_to_the_scores():
    assert [float(impact(10 + x, 4 + x, 2 + x)) for x in (0, -10, -100)] == [0.75] * 3
    assert np.isnan(impact(0.0, 0.0, 0.0))


@pytest.mark.slow
@pytest.mark.long
def test_the_resnet_is_the_one_of_transformers_and_its_distance_grows_with_the_change(tmp_path):
    import torch
    import transformers

    weights = load_resnet(FeatureDistance.name)
    sizes = {"hidden_sizes": [64, 128, 256, 512], "depths": [2] * 4, "layer_type": "basic"}
    model = transformers.ResNetModel(transformers.ResNetConfig(**sizes)).eval()

    def ours(key):
        kind, part = key.split(".")[-2:]
        if key.startswith("embedder"):
            return f"{'conv' if kind == 'convolution' else 'bn'}1.{part}"
        stage, block, *layer = map(int, re.findall(r"\d", key))
        name = f"downsample.{int(kind != 'convolution')}"
        if layer:
            name = f"{'conv' if kind == 'convolution' else 'bn'}{layer[0] + 1}"
        return f"layer{stage + 1}.{block}.{name}.{part}"

    model.load_state_dict({key: weights[ours(key)] for key in model.state_dict()})
    x = torch.randn(1, 3, 70, 84, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        np.testing.assert_allclose(stages(weights, x)[-1], model(x)[0], atol=1e-4)

    blurred = np.stack([picture(changes.blur(IMAGE, x), 1) for x in (0.0, 0.5, 2.0)])
    same, near, far = jax.jit(jax.vmap(FeatureDistance(), (None, 0)))(blurred[0], blurred)
    assert same < 1e-6 < near < far < 10
    with pytest.raises(InputError, match="could not be loaded"):
        FeatureDistance(tmp_path)(*blurred[:2])

"""Tell whether a task's files or code have changed."""

import dataclasses
import hashlib
import html
import re
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.data.choices import counts_of
from fmrl_jax.envs.rollouts import RandomPolicy, rollout
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.interfaces import Env

# Short, so that a chaotic task does not amplify another machine's rounding.
_EPISODES, _STEPS = 4, 16
_MOST_COLUMNS = 16
# MuJoCo accepts files that a strict parser of XML refuses.
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_TAG = re.compile(r"""<(\w+)((?:[^>"']|"[^"]*"|'[^']*')*)>""")
_ATTRIBUTE = re.compile(r"""(\w+)\s*=\s*(["'])(.*?)\2""", re.DOTALL)


def mjcf_digest(path: Path) -> str:
    """The digest of a model's file and of all that it includes, attaches or loads, wherever the
    folder lies. Textures are left out: they have no effect on the motion."""
    digest = hashlib.sha256()
    for file in _model_files(path.absolute()):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def behaviour_of(env: Env) -> list[float]:
    """Numbers that follow from a task's spec and from a few random steps with fixed keys."""
    spec, traits = spec_of(env), traits_of(env)
    described = (spec.observation_names, spec.action_names, spec.angles, spec.observation_shape)
    sizes = (*(counts_of(spec.num_actions) or [0]), spec.max_steps, spec.stack, spec.has_reward)
    # A fingerprint's numbers are compared with a tolerance, which a digest's bytes exceed.
    exact = hashlib.sha256(repr((described, tuple(map(int, sizes)))).encode()).digest()[:8]
    ends = np.array([spec.action_low, spec.action_high], float)
    low, high = np.nan_to_num(ends, neginf=-1, posinf=1).tolist()
    policy = RandomPolicy(dataclasses.replace(spec, action_low=low, action_high=high))

    def summarise(key: PRNGKeyArray) -> Array:
        steps = rollout(env, key, _STEPS, policy)
        before, after = (x.astype(float) for x in (steps.observation, steps.next_observation))
        functions = [x for x in (traits.reward_fn, traits.done_fn) if x is not None]
        own = [jax.vmap(x)(steps.observation, steps.action, after) for x in functions]
        parts = after, jnp.abs(after - before), steps.reward, steps.terminated, steps.truncated
        return jnp.concatenate([_column_sums(part) for part in (*parts, *own)])

    played = jax.jit(jax.vmap(summarise))(jax.random.split(jax.random.key(0), _EPISODES))
    stated = [spec.dt or 0.0, *low, *high, *(spec.observation_range or ())]
    return [*map(float, exact), *map(float, stated), *np.ravel(played).tolist()]


def _column_sums(rows: Array) -> Float[Array, " columns"]:
    sums = rows.astype(float).sum(axis=0).ravel()
    groups = min(len(sums), _MOST_COLUMNS)
    return jnp.pad(sums, (0, -len(sums) % groups)).reshape(-1, groups).sum(axis=0)


def _model_files(path: Path) -> list[Path]:
    """MuJoCo's rules for finding a file vary with its version, so every candidate counts."""
    documents, elements = [path], []
    for document in documents:  # The list grows while it is read.
        for tag, attributes in _elements(document):
            elements.append((tag, attributes))
            if tag in ("include", "model") and "file" in attributes:
                found = _existing([x.parent for x in documents], attributes["file"])
                documents += [file for file in found if file not in documents]
    compilers = [attributes for tag, attributes in elements if tag == "compiler"]
    subfolders = ["", *(x[key] for x in compilers for key in ("meshdir", "assetdir") if key in x)]
    folders = [document.parent / name for document in documents for name in subfolders]
    names = [x["file"] for tag, x in elements if "file" in x and tag != "texture"]
    if any(x.get("strippath") == "true" for x in compilers):
        names += [Path(name).name for name in names]
    assets = [file for name in names for file in _existing(folders, name)]
    return list(dict.fromkeys([*documents, *assets]))


def _existing(folders: list[Path], name: str) -> list[Path]:
    files = dict.fromkeys((folder / name).resolve() for folder in folders)
    return [file for file in files if file.is_file()]


def _elements(document: Path) -> Iterator[tuple[str, dict[str, str]]]:
    text = _COMMENT.sub("", document.read_text(errors="replace"))
    for tag, inside in _TAG.findall(text):
        yield tag, {name: html.unescape(value) for name, _, value in _ATTRIBUTE.findall(inside)}

"""A tiny run folder of each kind, as one archive for each format version.

``python -m tests.stored_work`` writes that of a new version. A released one is never replaced.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import peft

import fmrl_jax
from fmrl_jax import cli, jobs
from fmrl_jax.rewards import TableModel
from fmrl_jax.runs.folder import FORMAT_VERSION
from tests.systems import spring_table, write_csv
from tests.tiny_language_model import RECORDS, chance_of_yes, save_model

ARCHIVES = Path(__file__).with_name("stored")
LOG = "log.csv --observations x v --actions force --episode trial --time time"
NETWORKS = "--members 2 --history 2 --loss-horizon 2 --activation silu"
MODEL = f"{NETWORKS} --model-hidden 4 --model-steps 20"
SHORT = "--steps 60 --test-episodes 1"
SEARCH = "--horizon 3 --candidates 4"
SERIES = "--model linear --horizon 2 --context 8"
TUNING = "--steps 4 --max-tokens 1 --rank 2 --learning-rate 0.01 --precision float32"
OWN_NETWORK = "tests.own_networks:Residual"
BRIEF = "--members 2 --loss-horizon 1 --horizon 5 --steps 20"
COMMANDS = {
    "episodes.npz": "collect pendulum --episodes 5",
    "fit": f"fit {LOG} {NETWORKS} --hidden 4 --horizon 5 --steps 200",
    "sac": f"train sac pendulum {SHORT} --hidden 4",
    "dqn": f"train dqn gym:CartPole-v1 {SHORT} --hidden 4",
    "pets": f"train pets pendulum {SHORT} {MODEL} {SEARCH}",
    "mbpo": f"train mbpo pendulum {SHORT} {MODEL} --hidden 4",
    "mpc": f"train mpc pendulum {SHORT} {SEARCH}",
    "offline": f"train offline pendulum --data episodes.npz {SHORT} {MODEL} {SEARCH} --hidden 4",
    "imitate": f"imitate pendulum --demos episodes.npz --offline {SHORT} --hidden 4",
    "forecast": f"forecast series.csv {SERIES} --adapter linear --steps 20",
    "vae": f"forecast series.csv {SERIES} --adapter vae --hidden 4 --steps 20",
    "flow": f"forecast series.csv {SERIES} --adapter flow --hidden 4 --steps 20",
    "reward": "reward series.csv --target v --hidden 4 --steps 20",
    "sweep": "reward series.csv --target v --method nll --steps 20 --sweep hidden=2,3",
    "finetune": f"finetune questions.jsonl --model tiny --reward oracle {TUNING}",
    "compare": f"compare {LOG} --context 20 --horizon 2 --context-lengths 1",
    "evaluate": "evaluate episodes.npz --context 20 --horizon 2",
    "robustness": "robustness sac --episodes 1",
    "bench": "bench pca --batch-sizes 2",
}
SECOND = {
    "gru": f"fit {LOG} --network gru {BRIEF}",
    "own": f"fit {LOG} --network {OWN_NETWORK} {BRIEF}",
    "state-space": f"fit {LOG} --network state-space --order 2 --members 2 --horizon 5 --steps 5",
    "inputs": f"fit {LOG} --inputs weather --network mlp --hidden 4 {BRIEF}",
    "control": "control inputs --track x --horizon 4 --rate-limits 0.5",
    "context": f"fit pendulum --randomise mass=0.5,2 --stream --episodes 10 --num-envs 2 {BRIEF}",
    "init": f"fit {LOG} --init gru --horizon 5 --steps 20",
    "tdmpc": f"train tdmpc pendulum {SHORT} {SEARCH} --hidden 4 --latent 8 --batch-size 4",
    "ppo": "train ppo pendulum --steps 512 --num-envs 2 --test-episodes 1 --hidden 4",
    "residual": f"train sac pendulum {SHORT} --hidden 4 --critic residual",
    "words": f"finetune questions.jsonl --model tiny --encoder words --warm-start 2 {TUNING}",
    "atari": "imitate atari:pong --demos frames.npz --method bc --steps 2 --batch-size 2 "
    "--hidden 4 --test-episodes 1",
}
FRAMES = (np.arange(9 * 4 * 84 * 84).reshape(9, 4, 84, 84) // 500 % 7 * 30).astype(np.uint8)
WITH_MODELS = [*list(COMMANDS)[1:15], *SECOND, "saved"]
COMMANDS |= SECOND
SINCE = dict.fromkeys([*SECOND, "saved"], 2)
"""The first format of those that the first one lacks."""


def command(name, out):
    """Run one of them, without the command line's settings for the process."""
    job, config, _ = cli.parse([*COMMANDS[name].split(), "--out", out])
    return getattr(jobs, job)(config)


def answer(folder):
    """What a folder's last run makes of a fixed input."""
    result = {"command": "save", "runs": [0]}
    if (folder / "result.json").exists():
        result = json.loads((folder / "result.json").read_text())
    if result["command"] == "finetune":
        return np.ravel(
            chance_of_yes(peft.AutoPeftModelForCausalLM.from_pretrained(folder / "adapter"))
        )
    model = fmrl_jax.load(folder, len(result["runs"]) - 1, network=OWN_NETWORK)
    key = jax.random.key(0)

    def rows(*shape):
        return 0.3 * jnp.sin(jnp.arange(np.prod(shape), dtype=float)).reshape(shape)

    if isinstance(model, TableModel):
        return np.ravel(jax.tree.leaves(model.predict({"x": [0.1, -0.2], "force": [0.3, 0.0]})))
    if result.get("data", {}).get("stack") == 4:  # An action would tell too little of the weights.
        return np.ravel(model.network(FRAMES[0]))
    size = len(result["data"]["observations"]) if isinstance(model, fmrl_jax.Policy) else None
    if size:
        return np.ravel(model.act(key, model.reset(key), rows(size))[1])
    actions = rows(9, len(model.schema.actions)) if model.schema.actions else None
    seen = rows(8, len(model.schema.observations))
    return np.ravel(model.forecast(key, seen, actions, horizon=2, num_samples=2).samples)


if __name__ == "__main__":
    archive = ARCHIVES.resolve() / f"format-{FORMAT_VERSION}"
    assert not archive.with_suffix(".tar.xz").exists()
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    with tempfile.TemporaryDirectory() as place, contextlib.chdir(place):
        write_csv(Path("log.csv"), spring_table(6, 40) | {"weather": np.sin(np.arange(240) / 7)})
        table = spring_table(1, 200)
        write_csv(Path("series.csv"), {name: table[name] for name in ("x", "v", "force")})
        Path("questions.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
        played = {"observations": FRAMES[:-1], "next_observations": FRAMES[1:]}
        np.savez_compressed("frames.npz", actions=np.arange(8) % 6, **played)
        save_model("tiny")
        for name in COMMANDS:
            command(name, name)
        fmrl_jax.save(fmrl_jax.load("gru"), "saved")
        answers = {name: answer(Path(name)).tolist() for name in WITH_MODELS}
        Path("answers.json").write_text(json.dumps(answers))
        for adapter in Path().rglob("adapter_config.json"):
            adapter.write_text(adapter.read_text().replace(str(Path("tiny").resolve()), "tiny"))
        for page in Path().rglob("report.html"):  # Nothing reads them, and they are large.
            page.unlink()
        for mark in Path().rglob("commit_success.txt"):  # Orbax writes the full path there.
            mark.write_text("")
        shutil.make_archive(str(archive), "xztar", owner="root", group="root")

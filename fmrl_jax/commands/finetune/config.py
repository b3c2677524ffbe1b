"""What ``fmrl finetune`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Out

OF_SAMPLING = ("group_size", "sampling_temperature", "kl_weight", "entropy", "entropy_target")
"""The settings that only GRPO reads."""
OF_EMBEDDING = ("encoder", "reads", "shrinkage", "format_penalty")
"""Those of the rewards that embed an answer."""


@dataclass(frozen=True)
class FinetuneConfig:
    """Fine-tune a language model by GRPO, on a reward learned from example answers."""

    data: Annotated[Positional[str | None], arg(metavar="DATA")] = None
    """A JSONL file or a table of prompts and answers, or of chat messages; or countdown, which is
    generated."""
    _: KW_ONLY
    difficulty: Literal["easy", "medium", "hard"] = "easy"
    """Countdown with two, three or four numbers."""
    test_examples: int = 256
    """Prompts to hold out, and at most a fifth of them."""
    data_seed: int = 0
    """The seed of generating and splitting."""

    model: Annotated[str, arg(metavar="ID")] = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A causal language model on Hugging Face or in a folder."""
    method: Literal["grpo", "sft"] = "grpo"
    """grpo is policy gradient on the reward; sft is supervised fine-tuning on the examples."""
    warm_start: Annotated[int | None, arg(metavar="STEPS")] = None
    """Supervised steps before GRPO; by default half of `steps`. With 0, GRPO starts from the model
    as it is, and a small one often settles on a single kind of answer."""
    baseline: bool = False
    """Also score supervised fine-tuning with as many steps."""
    reward: Literal["learned", "identity", "oracle"] = "learned"
    """learned is minus the distance from the example answer's embedding, weighted by the answers'
    inverse covariance. identity is minus the plain distance. oracle is 1 for a right answer."""
    encoder: Annotated[str, arg(metavar="ID")] = "auto"
    """That embedding: a text encoder on Hugging Face or in a folder, or words, which counts each
    word, number and sign. auto is words for short answers, and otherwise all-MiniLM-L6-v2."""
    reads: Literal["answer", "completion"] = "answer"
    """Whether the reward embeds only the final answer of a text, or the whole completion."""
    shrinkage: float = 0.1
    """The share of an isotropic covariance that is mixed into the learned one."""
    format_penalty: float = 0.0
    """Taken from the distance reward of an answer that is not formed like the examples."""

    steps: int = 100
    """Gradient steps, after any warm start."""
    batch_size: int = 16
    """Completions in a batch."""
    group_size: int = 4
    """Completions of each prompt."""
    max_tokens: Annotated[int | None, arg(metavar="N")] = None
    """The longest completion; by default a little over the longest example answer."""
    sampling_temperature: float = 1.0
    """The temperature of the completions that GRPO draws."""
    kl_weight: float = 0.0
    """The weight of the KL divergence from the model that GRPO starts from. Above 0, each step
    needs one more forward pass."""
    entropy: float = 0.3
    """The weight of the entropy, which counts only while that is below the target. 0 is off."""
    entropy_target: float = 0.17
    """The entropy, in nats for each token, below which that bonus applies. Without it, the
    completions of a prompt soon all agree, and GRPO has nothing to learn from."""
    learning_rate: float = 3e-4
    """Adam's peak rate."""
    rate_after_warm_start: float | None = None
    """GRPO's peak rate after a warm start; by default a quarter of `learning_rate`. Its gradients
    are noisier than supervised ones, and the full rate undoes the warm start."""
    rank: int = 16
    """LoRA's rank, on every linear layer."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision of the frozen weights. Auto is bfloat16 where the hardware has it."""
    seed: int = 0
    """The seed of training."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """The longest time between checkpoints, unless one step takes longer."""

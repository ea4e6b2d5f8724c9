from dataclasses import dataclass
from typing import Literal

from gentk.plugin import TrainOptions, option


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["lora"] = option("lora", "Train low-rank adapters on the frozen base.")
    rank: int = option(4, "Rank of every adapter.", at_least=1, at_most=128)
    learning_rate: float = option(2e-3, "Adam's learning rate.", above=0)


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    solver_steps: int = option(20, "DDIM steps from noise to image.", at_least=1, at_most=1000)

"""A model on a tiny pretrained base: a frozen convolution, and a trained adapter."""

import dataclasses
from typing import Literal

import toy_model
from gentk.plugin import Base, TrainOptions, hookimpl, option
from toy_model import gentk_sample  # noqa: F401

REPOSITORY = "owner/base"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["adapter", "unfreeze"] = option("adapter", "Training method.")


@hookimpl
def gentk_model():
    return dataclasses.replace(
        toy_model.gentk_model(),
        name="tuned",
        options=Options,
        bases={"base": Base(REPOSITORY, exclude=("*.fp16.*",))},
        usable_untrained=True,
        metrics=("error",),
    )


@hookimpl
def gentk_build(bases):
    from collections import OrderedDict

    from safetensors.torch import load_file
    from torch import nn

    base = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1, bias=False).requires_grad_(False))
    base.load_state_dict(load_file(bases["base"] / "model.safetensors"))
    base.append(nn.Conv2d(3, 3, 1))
    return nn.Sequential(OrderedDict(base=base, head=nn.PReLU().requires_grad_(False)))


@hookimpl
def gentk_train(job):
    from gentk.training import Plan, Stage, adam

    if job.options.method == "unfreeze":
        job.model.requires_grad_()
    optimizer = adam(job.model.base[1].parameters(), 0.01)

    def run_step(step):
        images = step.batch()["image"]
        return {"error": step.update(optimizer, (job.model(images) - images).square().mean())}

    return Plan(optimisers={"adapter": optimizer}, stages=[Stage("adapt", run_step)])


gentk_eval = toy_model.gentk_eval

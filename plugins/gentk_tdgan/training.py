"""Builds the Plan: one stage for all four networks, then a BatchNorm update of the EMA model."""

import functools

from torch import nn
from torch.optim import AdamW, Optimizer

from gentk.training import (
    Plan,
    Stage,
    Task,
    TrainJob,
    WeightAverage,
    adam,
    build_linear_schedule,
    update_bn_stats,
)
from gentk_tdgan.batches import PairSampler
from gentk_tdgan.extensions import LightDiscriminator
from gentk_tdgan.model import TdGan
from gentk_tdgan.muon import Muon, is_muon_parameter
from gentk_tdgan.networks import Discriminator
from gentk_tdgan.options import Options
from gentk_tdgan.tdgan import TdGanTrainer, compute_losses
from gentk_tdgan.visualization import render_preview

_BN_BATCH_SIZE = 32


def build_plan(job: TrainJob[TdGan, Options]) -> Plan:
    options, average = job.options, WeightAverage(job.model, enabled=job.options.average)
    trainer = build_trainer(job, average.online)
    if job.model.transfer and trainer.model.transfer and trainer.sampler.is_paired.any():
        job.model.transfer.strength.fill_(1)
        trainer.model.transfer.strength.fill_(1)
    schedule = build_linear_schedule(warm_up=0.02 * options.decay, decay=options.decay)
    compilable: list[nn.Module] = [trainer.model.disentangler]
    if options.untagged_trains_g:  # otherwise a step backpropagates through G twice
        compilable.append(trainer.model.transfer or trainer.model.generator)
    return Plan(
        optimisers=trainer.model_optimizers | {"discriminator": trainer.discriminator_optimizer},
        stages=[
            Stage("tdgan", trainer.run_step, schedule=schedule, averages=[average]),
            Task("settle", functools.partial(_update_average_bn_stats, job, trainer.sampler), 6),
        ],
        networks={"online": trainer.model, "discriminator": trainer.discriminator},
        compilable=compilable,
        preview=functools.partial(render_preview, job),
    )


def build_trainer(job: TrainJob[TdGan, Options], model: TdGan) -> TdGanTrainer:
    """Return the trainer of `model`, the online copy of `job.model`."""
    options, is_light = job.options, job.options.architecture == "light"
    discriminator = job.place(LightDiscriminator(options) if is_light else Discriminator(options))
    return TdGanTrainer(
        options=options,
        sampler=PairSampler(job),
        model=model,
        discriminator=discriminator,
        model_optimizers=_build_model_optimizers(options, model),
        discriminator_optimizer=adam(
            discriminator.parameters(), options.learning_rate, (0.5, options.beta2)
        ),
    )


def _build_model_optimizers(options: Options, model: TdGan) -> dict[str, Optimizer]:
    rate, decay = options.learning_rate, options.weight_decay
    matrices = {
        name: parameter
        for name, parameter in model.named_parameters()
        if options.muon
        and is_muon_parameter(parameter)
        and not name.startswith(("mapper.", "transfer.mean_image."))  # these act as lookup tables
    }
    others = [parameter for name, parameter in model.named_parameters() if name not in matrices]
    betas = (options.beta1, options.beta2)
    optimizers: dict[str, Optimizer] = {
        "model": AdamW(others, rate, betas, weight_decay=decay, fused=True)
    }
    if matrices:
        optimizers["matrices"] = Muon([*matrices.values()], rate, decay)
    return optimizers


def _update_average_bn_stats(job: TrainJob[TdGan, Options], sampler: PairSampler) -> None:
    with job.autocast():
        update_bn_stats(
            job.model, lambda: compute_losses(job.model, sampler.sample_batch(_BN_BATCH_SIZE))
        )

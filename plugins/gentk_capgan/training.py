"""Builds the Plan: image features, likelihood, discriminator pretraining, adversarial training."""

import functools
from collections.abc import Iterable

import torch
from torch import nn
from torch.optim import Optimizer

from gentk.training import (
    Plan,
    Stage,
    Step,
    Task,
    TrainJob,
    adam,
    anneal_cosine,
    build_linear_schedule,
)
from gentk_capgan.baselines import LikelihoodTrainer
from gentk_capgan.batches import BatchLoader
from gentk_capgan.capgan import AdversarialTrainer
from gentk_capgan.extensions import EncoderTrainer, RarityMatcher, compute_rarity
from gentk_capgan.gates import PeriodicGate, RunningGate
from gentk_capgan.model import CapGan
from gentk_capgan.options import Options
from gentk_capgan.visualization import render_preview

type Job = TrainJob[CapGan, Options]


def build_plan(job: Job) -> Plan:
    model, options = job.model, job.options
    job.notify(model.vocabulary.tokenizer.format_coverage(job.data.values("captions")))
    loader = BatchLoader(job)
    optimizer = _build_optimizer(options, model.likelihood.parameters(), options.learning_rate)
    optimizers = {"likelihood": optimizer}
    networks: dict[str, nn.Module] = {}
    stages: list[Stage | Task] = []
    if model.features.encoder:
        encoder = EncoderTrainer(job, loader)
        networks["word_head"], optimizers["encoder"] = encoder.word_head, encoder.optimizer
        schedule = build_linear_schedule(warm_up=0.02, decay=0.7)
        stages.append(Stage("encoder", encoder.run_step, 0.6, batch_size=64, schedule=schedule))
    stages += [
        Task("features", functools.partial(_initialize_statistics, job, loader)),
        Stage(
            "likelihood",
            LikelihoodTrainer(model.likelihood, optimizer, loader, options.l2_weight).run_mle_step,
            schedule=functools.partial(get_likelihood_lr_scale, options),
        ),
    ]
    if model.adversarial:
        trainer = build_adversarial_trainer(job, loader)
        networks["gate"] = trainer.gate
        optimizers["discriminator"] = trainer.discriminator_optimizer
        optimizers["generator"] = trainer.generator_optimizer
        optimizers["rarity"] = trainer.rarity_matcher.optimizer
        stages += _build_adversarial_stages(model, trainer)
    preview = functools.partial(render_preview, job)
    return Plan(optimisers=optimizers, stages=stages, networks=networks, preview=preview)


def build_adversarial_trainer(job: Job, loader: BatchLoader) -> AdversarialTrainer:
    options, generator, discriminator = job.options, job.model.adversarial, job.model.discriminator
    assert generator and discriminator
    parameters = [p for p in generator.parameters() if p is not generator.rarity_weight]
    gate = RunningGate() if options.gate == "running" else PeriodicGate(options.critic_steps)
    return AdversarialTrainer(
        options=options,
        max_length=job.model.vocabulary.max_length,
        loader=loader,
        generator=generator,
        discriminator=discriminator,
        generator_optimizer=_build_optimizer(options, parameters, options.critic_rate / 10),
        discriminator_optimizer=_build_optimizer(
            options, discriminator.parameters(), options.critic_rate
        ),
        gate=job.place(gate),
        rarity_matcher=RarityMatcher(generator, options.rarity_matching),
    )


def get_likelihood_lr_scale(options: Options, step: Step) -> float:
    if epoch_count := options.decay_epochs:
        return float(options.final_rate ** (int(step.progress * epoch_count) / epoch_count))
    return anneal_cosine(step.progress, 1, options.final_rate)


def get_matching_lr_scale(options: Options, step: Step) -> float:
    """With `matching_boost`, the untrained D starts near the likelihood learning rate."""
    if not options.matching_boost:
        return 1.0
    initial_scale = max(1.0, 0.7 * options.learning_rate / options.critic_rate)
    return anneal_cosine(step.progress, initial_scale, 1)


def _build_adversarial_stages(model: CapGan, trainer: AdversarialTrainer) -> list[Stage | Task]:
    options = trainer.options
    fraction, batch_size = options.adversarial_share, options.set_batch
    cost = 0.75 * (1 + options.critic_steps)
    return [
        Stage(
            "matching",
            trainer.run_matching_step,
            0.4,
            cost=0.5,
            batch_size=4 * batch_size,
            schedule=functools.partial(get_matching_lr_scale, options),
        ),
        Task("branch", functools.partial(_initialize_adversarial_generator, model, trainer)),
        Stage("warm-up", trainer.run_warm_up_step, fraction / 8, cost / 2, 100, batch_size),
        Stage(
            "adversarial",
            trainer.run_gan_step,
            fraction,
            cost,
            batch_size=batch_size,
            schedule={"rarity": lambda step: 1 - step.progress},
        ),
    ]


def _initialize_statistics(job: Job, loader: BatchLoader) -> None:
    """Fit the feature statistics, and set the output bias to the log word frequencies."""
    job.model.novelty.fit_features(loader.raw_features)
    if job.model.features.encoder or not job.fine_tuning:
        job.model.features.fit_statistics(loader.raw_features)
    if job.options.word_components and not job.fine_tuning:  # trained weights rely on its axes
        word_counts = loader.captions.count_words_by_image(loader.rows)
        job.model.features.fit_projection(loader.raw_features, word_counts)
    if not job.fine_tuning:
        counts = loader.captions.count_words()
        job.model.likelihood.output.bias.copy_((counts / counts.max()).log())


def _initialize_adversarial_generator(model: CapGan, trainer: AdversarialTrainer) -> None:
    trainer.generator.load_state_dict(model.likelihood.state_dict())
    trainer.generator.rarity.copy_(compute_rarity(trainer.loader.captions.count_words()))
    model.branched.fill_(True)


def _build_optimizer(
    options: Options, parameters: Iterable[nn.Parameter], learning_rate: float
) -> Optimizer:
    if options.optimiser == "rmsprop":
        return torch.optim.RMSprop(parameters, learning_rate, 0.999, foreach=True)
    return adam(parameters, learning_rate, (0.9, 0.99))

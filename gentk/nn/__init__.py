"""Network parts that are of use to more than one model."""

from gentk.nn.augmentation import augment
from gentk.nn.backbones import FrozenFeatures, critic_backbone, suggest_no_backbone
from gentk.nn.clustering import find_nearest, k_means
from gentk.nn.convolution import DoublingConv
from gentk.nn.cuda_graphs import GraphCache
from gentk.nn.discriminator import Critic, HeadOutput
from gentk.nn.fast_dropout import dropout
from gentk.nn.feature_loss import compute_feature_map_distance
from gentk.nn.flips import suppress_flips
from gentk.nn.generators import LightGenerator, LightUNet, remove_checkerboard
from gentk.nn.init import initialize_dcgan
from gentk.nn.latent_prior import MixturePrior
from gentk.nn.losses import build_surrogate_loss, compute_gan_bce
from gentk.nn.matmul import products_are_quick, repeated_linear
from gentk.nn.modulated_generator import ModulatedGenerator
from gentk.nn.pca_latents import PrincipalNoise, pool_features
from gentk.nn.pooling import adaptive_pool
from gentk.nn.precision import disable_cuda_autocast, full_precision, gradients
from gentk.nn.projection import LatentProjector
from gentk.nn.ridge import solve_ridge
from gentk.nn.text_encoders import TEXT_ENCODERS, PretrainedTextEncoder

__all__ = [
    "TEXT_ENCODERS",
    "Critic",
    "DoublingConv",
    "FrozenFeatures",
    "GraphCache",
    "HeadOutput",
    "LatentProjector",
    "LightGenerator",
    "LightUNet",
    "MixturePrior",
    "ModulatedGenerator",
    "PretrainedTextEncoder",
    "PrincipalNoise",
    "adaptive_pool",
    "augment",
    "build_surrogate_loss",
    "compute_feature_map_distance",
    "compute_gan_bce",
    "critic_backbone",
    "disable_cuda_autocast",
    "dropout",
    "find_nearest",
    "full_precision",
    "gradients",
    "initialize_dcgan",
    "k_means",
    "pool_features",
    "products_are_quick",
    "remove_checkerboard",
    "repeated_linear",
    "solve_ridge",
    "suggest_no_backbone",
    "suppress_flips",
]

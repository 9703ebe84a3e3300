"""The recipes behind `--preset`."""

import math
from dataclasses import replace

from lipsync_models import architectures
from lipsync_models.architectures import Architecture
from lipsync_models.crops import BOX, CropSpec
from lipsync_models.lips import LipsConfig
from lipsync_models.losses import GeneratorLoss
from lipsync_models.obamanet import ObamaNetConfig
from lipsync_models.occlusion import OcclusionConfig
from lipsync_models.reader import ReaderConfig
from lipsync_models.speech_encoder import LARGE_FEATURES
from pipelines.errors import LipsyncError
from pipelines.training.models.augmentation import Augmentation
from pipelines.training.models.expert import ExpertRecipe
from pipelines.training.models.generator import GeneratorRecipe
from pipelines.training.models.lips.task import LipsRecipe
from pipelines.training.models.obamanet.task import ObamaNetRecipe
from pipelines.training.models.occlusion.task import OcclusionRecipe
from pipelines.training.models.voice import VoiceRecipe
from pipelines.training.task import Optimisation

EXPERT_TUNING = Optimisation(1e-4, (0.5, 0.999))  # the paper's, for a discriminator beside a generator

_GENTLE = Augmentation(colour=0.5, shift=0.012)  # a small network has little to spare


def expert_recipe(preset: str, crop: CropSpec) -> ExpertRecipe:
    network = _architecture(preset, crop).expert
    if preset == "small":
        optimisation = Optimisation(3e-3, decay=True)
        return ExpertRecipe(network, optimisation, 64, 3_000, windows_per_clip=8, augmentation=_GENTLE)
    rate = 1e-4 if crop.geometry == BOX else 1e-3  # that of the authors' weights, or that of their paper
    return ExpertRecipe(network, Optimisation(rate), batch_size=64, steps=300_000)


def generator_recipe(preset: str, crop: CropSpec) -> GeneratorRecipe:
    networks = _architecture(preset, crop)
    if preset == "small":
        return GeneratorRecipe(
            networks.generator,
            networks.discriminator,
            Optimisation(3e-3, (0.8, 0.99), decay=True),
            Optimisation(1e-3, (0.5, 0.99), decay=True),
            batch_size=4,
            steps=6_000,
            loss=GeneratorLoss(
                sync=0.002,
                adversarial=0.005,
                mouth_emphasis=20,
                hinged_sync=True,
                sync_from=0.6,
                adversarial_from=0.6,
            ),
            hear_like_expert=True,
            lone_frames=1,
            shut_references=0.75,
            jitter_pixels=0.5,
            augmentation=_GENTLE,
            silenced_rests=0.3,
        )
    adam = Optimisation(1e-4, (0.5, 0.999))
    return GeneratorRecipe(
        networks.generator, networks.discriminator, adam, adam, batch_size=80, steps=300_000
    )


def lips_recipe(preset: str) -> LipsRecipe:
    adam = Optimisation(3e-3, (0.9, 0.98), decay=True)
    if preset == "small":
        return LipsRecipe(LipsConfig(), adam, batch_size=8, steps=1_500)
    if preset == "large":
        return LipsRecipe(LipsConfig(audio_features=LARGE_FEATURES), adam, batch_size=8, steps=800)
    raise LipsyncError(f"the lips model has no {preset} preset; choose small or large")


def for_one_speaker(recipe: LipsRecipe) -> LipsRecipe:
    """Make a recipe short and gentle, so that a trained model keeps what it knows of other words."""
    return replace(recipe, optimisation=replace(recipe.optimisation, learning_rate=5e-4), steps=300)


def obamanet_recipe(preset: str, crop: CropSpec) -> ObamaNetRecipe:
    if preset == "small":
        network, adam = ObamaNetConfig(crop, (24, 48, 64, 96)), Optimisation(3e-3, (0.9, 0.99), decay=True)
        recipe = ObamaNetRecipe(network, adam, batch_size=16, steps=6_000, mouth_emphasis=10)
    else:
        network = ObamaNetConfig(crop, (64, 128, 256, 512, 512) + (512,) * (preset == "hd"))
        recipe = ObamaNetRecipe(network, Optimisation(2e-4, (0.5, 0.999), decay=True), 32, steps=100_000)
    if crop.size % (multiple := 2 ** len(network.channels)):
        raise LipsyncError(
            f"the {preset} preset needs crops of a multiple of {multiple} px, but the dataset holds {crop}; "
            f"crops are never resized, so shard again with --crop-size {math.lcm(96, multiple)}"
        )
    return recipe


def occlusion_recipe(preset: str, crop: CropSpec) -> OcclusionRecipe:
    network = OcclusionConfig()
    if preset != "small":
        raise LipsyncError(f"the occlusion model has no {preset} preset; choose small")
    if crop != network.crop:
        raise LipsyncError(
            f"the occlusion model needs {network.crop}, but the dataset holds {crop}; "
            f"shard again with {network.crop.shard_options}"
        )
    return OcclusionRecipe(network, Optimisation(4e-3, (0.9, 0.99), decay=True), batch_size=16, steps=40_000)


def voice_recipe(preset: str) -> VoiceRecipe:
    if preset == "hd":
        raise LipsyncError("a voice has no hd preset; choose small or paper")
    if preset == "small":
        return VoiceRecipe(ReaderConfig(), Optimisation(3e-3, (0.9, 0.98), decay=True), 32, steps=3_000)
    network = ReaderConfig(text_channels=256, attention_channels=256, decoder_channels=768, decoder_layers=2)
    return VoiceRecipe(network, Optimisation(1e-3, (0.9, 0.98), decay=True), 32, steps=100_000)


def _architecture(preset: str, crop: CropSpec) -> Architecture:
    if preset == "hd":
        architecture = architectures.hd(
            crop.size if crop.size >= 192 and crop.size % 64 == 0 else 192, crop.geometry
        )
    elif preset in ("small", "paper"):
        architecture = architectures.small() if preset == "small" else architectures.paper(crop.geometry)
    else:
        raise LipsyncError(f"there is no preset {preset!r}; choose small, paper or hd")
    needed = architecture.generator.crop
    if needed.geometry != crop.geometry:
        raise LipsyncError(f"the {preset} preset cannot learn from {crop}; choose paper or hd")
    if needed != crop:
        larger = " (or any larger multiple of 64)" if preset == "hd" else ""
        raise LipsyncError(
            f"the {preset} preset needs {needed}, but the dataset holds {crop}; "
            f"crops are never resized, so shard again with --crop-size {needed.size}{larger}"
        )
    return architecture

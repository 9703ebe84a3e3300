"""Each model's presets are now in its own module."""

from pipelines.training.models.obamanet.task import obamanet_recipe

__all__ = ["obamanet_recipe"]

"""The input that a model says it needs."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from probes.models.hugging_face import is_hugging_face
from probes.models.processors import Processor
from probes.models.recipe import Recipe

PIL_BICUBIC = 3


def declared_recipe(model: nn.Module, notes: list[str] | None = None) -> Recipe | None:
    """From `image_shape`, as our networks have it; from timm's settings; or from a Hugging Face processor.

    Any doubt is added to `notes`.
    """
    notes = [] if notes is None else notes
    if shape := getattr(model, "image_shape", None):
        return Recipe(channels=shape[0], resize=tuple(shape[1:]))
    if settings := _timm_settings(model):
        (channels, height, width), share = settings["input_size"], settings.get("crop_pct", 1)
        sides = int(height / share), int(width / share)
        mode, cropping = settings.get("interpolation", "bilinear"), settings.get("crop_mode", "center")
        if mode not in ("bilinear", "bicubic") or cropping not in ("center", "squash") or height != width:
            notes.append(
                f"Warning: timm's {mode} resize and {cropping} crop to {height}×{width} is followed only"
                " roughly. For exactly that, give the model's transform as `preprocess`."
            )
        return _timm_recipe(settings).but(
            resize=sides if cropping == "squash" else min(sides),
            round_margin=True,
            by_pillow=channels in (1, 3),
        )
    if not is_hugging_face(model):
        return None
    if not (processor := Processor.of(model)):
        recipe = _copied_from_settings(model.config)
        notes.append(
            "Warning: the model's image processor could not be loaded, so its input is a guess"
            f"{', with no normalising' * (recipe.std == (1.0,))}. Name it as hf:ID with its processor"
            " saved beside it, or give `preprocess`."
        )
        return recipe
    if not (followed := processor.recipe()):
        notes.append(
            "Warning: the model's processor has a step that Layerwise does not understand. It is called on"
            " each image, after photos have been brought to one size, and the cut cannot be exported."
        )
    return followed or Recipe(channels=processor.channels, by_processor=True)


def first_release_recipe(model: nn.Module) -> Recipe | None:
    """What its probes were fitted with, right or wrong. Their folders do not store it."""
    if getattr(model, "image_shape", None):
        return None
    if settings := _timm_settings(model):
        return _timm_recipe(settings)
    return _copied_from_settings(model.config) if is_hugging_face(model) else None


def _timm_settings(model: nn.Module) -> Mapping[str, Any] | None:
    settings = getattr(model, "pretrained_cfg", None) or getattr(model, "default_cfg", None)
    return settings if isinstance(settings, Mapping) and "input_size" in settings else None


def _timm_recipe(settings: Mapping[str, Any]) -> Recipe:
    channels, height, width = settings["input_size"]
    return Recipe(
        channels=channels,
        resize=int(min(height, width) / settings.get("crop_pct", 1)),
        crop=(height, width),
        mode="bicubic" if settings.get("interpolation") == "bicubic" else "bilinear",
        mean=settings.get("mean", (0.0,)),
        std=settings.get("std", (1.0,)),
    )


def _copied_from_settings(config: Any) -> Recipe:
    from transformers.image_processing_base import ImageProcessingMixin

    def sides(size: Any) -> tuple[int, int]:
        if isinstance(size, Mapping):
            return size["height"], size["width"]
        return (size, size) if isinstance(size, int) else (size[0], size[1])

    size = getattr(config, "image_size", None)
    bare = Recipe(channels=getattr(config, "num_channels", 3), resize=size and sides(size))
    try:
        given = (
            ImageProcessingMixin.get_image_processor_dict(config.name_or_path)[0]
            if config.name_or_path
            else {}
        )
    except OSError:
        given = {}
    if not (size := given.get("size")):
        return bare
    shortest = size.get("shortest_edge") if isinstance(size, Mapping) else size
    resize: tuple[int, int] | int
    if shortest and given.get("crop_pct") and shortest < 384:  # ConvNeXt's rule, which ResNet shares.
        resize, crop = int(shortest / given["crop_pct"]), sides(shortest)
    elif given.get("crop_size") and given.get("do_center_crop", True):
        resize, crop = shortest or sides(size), sides(given["crop_size"])
    else:
        resize, crop = sides(shortest or size), None
    mode = "bicubic" if given.get("resample") == PIL_BICUBIC else "bilinear"
    recipe = bare.but(resize=resize, crop=crop, mode=mode)
    if given.get("do_normalize", True) and "image_mean" in given:
        return recipe.but(mean=given["image_mean"], std=given["image_std"])
    return recipe

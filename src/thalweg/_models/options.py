"""The options of saving and loading."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from thalweg._core.errors import refuse


@dataclass
class LoadOptions:
    """`experimental_io_device` is a hint: files are always read by this process."""

    allow_partial_checkpoint: bool = False
    experimental_io_device: str | None = None
    experimental_skip_checkpoint: bool = False
    experimental_variable_policy: Any = None
    experimental_load_function_aliases: bool = False

    def __post_init__(self) -> None:
        policy = self.experimental_variable_policy
        refuse("tf.saved_model.LoadOptions", experimental_variable_policy=policy)


@dataclass
class SaveOptions:
    """`experimental_io_device` is a hint. No op has a namespace, so any whitelist is met."""

    namespace_whitelist: Any = None
    save_debug_info: bool = False
    function_aliases: Any = None
    experimental_debug_stripper: bool = False
    experimental_io_device: str | None = None
    experimental_variable_policy: Any = None
    experimental_custom_gradients: bool = True
    experimental_image_format: bool = False
    experimental_skip_saver: bool = False
    experimental_sharding_callback: Any = None
    extra_tags: Any = None

    def __post_init__(self) -> None:
        unbuilt = """save_debug_info experimental_debug_stripper experimental_variable_policy
            experimental_image_format experimental_sharding_callback"""
        refuse("tf.saved_model.SaveOptions", **{name: vars(self)[name] for name in unbuilt.split()})

"""The spec of a network: all that the rest of the package knows about it before it is built."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from domino_pipe.cases.case import Case
from domino_pipe.config.coercion import Section
from domino_pipe.config.schema import Config
from domino_pipe.models.footprint import Footprint

Factory = Callable[..., torch.nn.Module]
Sections = dict[str, dict[str, Any]]  # settings, by section and key


class ModelSpec(NamedTuple):
    """Only `name` and `build` are required.

    Attributes:
        name: The value of `model.name` that chooses the network.
        build: Makes a module that follows `contract.Model`, and that declares its `batch_keys`. Like a user's factory,
            it gets those of the offered arguments that its signature names. Its options are in `run_config`.
        options: The section that checks `model.options`. None leaves the check to `build`.
        defaults: Gives the settings that hold where the config is silent, from the training cases and from whether
            the device is a GPU. A run that starts from existing weights takes these settings from their checkpoint.
        footprint: Gives the memory that the network needs, so that sizes which cannot fit are refused early.
        seconds_per_case: Estimates the work on each training case before and after the training steps.
        fast_path: A quicker way to every member's fields on a whole surface. Its first argument is the module.
    """

    name: str
    build: Factory
    options: type[Section] | None = None
    defaults: Callable[[Sequence[Case], bool], Sections] = lambda cases, is_gpu: {}
    footprint: Callable[[Config], Footprint] = lambda config: Footprint()
    seconds_per_case: Callable[[Config], float] | None = None
    fast_path: Callable[..., Any] | None = None

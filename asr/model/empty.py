"""Building modules that have shapes and no weights yet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _NoRandomValues(TorchFunctionMode):
    """On the meta device, drawing them first imports torch's compiler, which takes seconds."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if getattr(function, "__name__", "").endswith(("uniform_", "normal_")):
            return arguments[0] if arguments else keywords["tensor"]
        return function(*arguments, **(keywords or {}))


@contextmanager
def without_weights() -> Iterator[None]:
    with torch.device("meta"), _NoRandomValues():
        yield

"""What the commands do, for Python callers: files in, files out."""

import functools
import inspect
from collections.abc import Callable

from matcli.io.protection import protecting_inputs
from matcli.option_values import check_values


def stage_function[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a stage check the values of its options, and keep its outputs from replacing the files that it reads."""
    stage = function.__module__.rpartition(".")[2]

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        check_values(stage, inspect.signature(function).bind(*arguments, **options).arguments)
        with protecting_inputs():
            return function(*arguments, **options)

    return call

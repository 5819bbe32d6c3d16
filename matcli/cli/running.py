"""What every stage does around its work: threads, messages, signals, and errors as one line with an exit code."""

import atexit
import functools
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import click

from matcli.cli.help_sections import SectionedCommand
from matcli.errors import InputError, InputErrors, UsageError, first_line
from matcli.option_values import Allowed, Range, allowed_values, whole

_THREAD_COUNTS = whole(1, 4096)
_SECONDS_BETWEEN_LOG_LINES = 30
_OUT_OF_MEMORY = "out of memory; use fewer --threads, or a smaller input"


def stage(function: Callable[..., object]) -> SectionedCommand:
    """Make a command of `function`, with the options that all stages share.

    The options' choices and ranges are looked up in `matcli.option_values`, by the name of the function's module.
    """

    @functools.wraps(function)
    def run(threads: int | None, quiet: bool, **options: Any) -> None:
        _prepare(threads, quiet)
        try:
            function(**options)
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except InputErrors as error:
            _fail(*error.problems)
        except InputError as error:
            _fail(str(error))
        except BrokenPipeError:
            sys.exit(128 + signal.SIGPIPE)
        except InterruptedError as error:
            _fail(str(error))
        except OSError as error:
            outputs = [str(options[name]) for name in ("out_dir", "output") if options.get(name)]
            where = error.filename or " or ".join(outputs) or "the temporary folder"  # A failed write names no file.
            _fail(f"{where}: {error.strerror or error}; check the path, its permissions and the free space")
        except UnicodeEncodeError as error:
            _fail(f"{error.object.strip()[:200]!a}: a name that is not UTF-8 cannot be written; rename the file")
        except ModuleNotFoundError as error:
            _fail(
                f"this needs {error.name}, which is not installed; `pip install .` in matcli's folder installs it all"
            )
        except MemoryError:
            _fail(_OUT_OF_MEMORY)
        except RuntimeError as error:  # torch reports a lack of memory, and every fault of a GPU, as one of these.
            if not (message := _hardware_failure(error)):
                raise
            _fail(message)

    command = click.command(cls=SectionedCommand, no_args_is_help=True)(run)
    allowed = allowed_values(function.__module__.rpartition(".")[2])
    for parameter in command.params:
        if parameter.name in allowed:
            parameter.type = click_type(allowed[parameter.name])
    command.params += [
        click.Option(
            ["--threads"],
            type=click_type(_THREAD_COUNTS),
            metavar="N",
            help="Use at most this many CPU threads. The default is all the cores that the job is allowed.",
        ),
        click.Option(["-q", "--quiet"], is_flag=True, help="Print errors only."),
    ]
    return command


def click_type(allowed: Allowed) -> click.ParamType:
    """Return the click type that accepts just the allowed values."""
    if not isinstance(allowed, Range):
        return click.Choice(allowed, case_sensitive=False)
    if allowed.low is None:
        return click.FLOAT
    summary = allowed.summary()
    click_range: Any = click.IntRange if allowed.is_whole else click.FloatRange

    class WordedRange(click_range):
        """A range that is put in words, in `--help` and in errors. click would write `0<x<1`."""

        def _describe_range(self) -> str:
            return summary

        def fail(self, message: str, param: click.Parameter | None = None, ctx: click.Context | None = None) -> None:
            raise click.BadParameter(f"it takes {allowed}", ctx, param)

    return WordedRange(allowed.low, allowed.high, min_open=allowed.is_open, max_open=allowed.is_open)


def _hardware_failure(error: RuntimeError) -> str | None:
    """Return the message for an error that comes from the machine and not from a bug, or else None."""
    text = str(error)
    if "can't allocate memory" in text:
        return _OUT_OF_MEMORY
    if "CUDA out of memory" in text or "CUDA error: out of memory" in text or "_ALLOC_FAILED" in text:
        return "the GPU is out of memory; lower --batch-size, --size or --tile, or use --device cpu"
    if "no kernel image is available" in text:
        return "the GPU is too old or too new for the installed torch; install a build for it, or use --device cpu"
    if text.startswith(("CUDA error", "cuDNN error")):
        return f"the GPU failed ({first_line(error)}); check its driver, or use --device cpu"
    return None


def _prefix() -> str:
    """Return the start of every message, such as `matcli train: `."""
    return f"matcli {click.get_current_context().info_name}: "


def _fail(*messages: str) -> NoReturn:
    """Print each error as one line, and exit with 1."""
    for message in messages:
        click.echo(_prefix() + message.replace("\r", "\\r").replace("\n", "\\n"), err=True)
    sys.exit(1)


def _prepare(threads: int | None, quiet: bool) -> None:
    """Make the process-wide settings that suit the command, and that a Python caller would not want made for it."""
    from matcli.threads import set_threads

    _fill_closed_streams()
    set_threads(threads)
    # On a busy machine, an OpenMP thread that spins for long keeps the one that it waits for from running.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    gc.set_threshold(100_000)  # Importing a large library would set off hundreds of collections.
    atexit.register(_skip_last_collections)
    _exit_on_signals()
    _set_up_messages(quiet)


def _fill_closed_streams() -> None:
    """Open /dev/null as each closed standard stream.

    Otherwise the next file would get that stream's descriptor, and a library's message would go into the file.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _skip_last_collections() -> None:
    """Spare the exit from collecting garbage, which takes seconds once torch and timm are loaded."""
    gc.freeze()
    if "triton" in sys.modules:  # timm loads it, and it would list its frozen objects as leaks. Our messages are out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _exit_on_signals() -> None:
    """Turn the signals that ask to stop into SystemExit, so that unwinding removes the temporary files."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # An ignored signal stays ignored, as nohup expects.
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def _set_up_messages(quiet: bool) -> None:
    """Send messages and progress to standard error, and silence the libraries' messages that users cannot act on."""
    import logging

    from matcli.progress import log, set_display, silence_libraries

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_prefix() + "%(message)s"))
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.ERROR if quiet else logging.INFO)
    shows_bars = bool(sys.stderr) and sys.stderr.isatty() and not quiet
    set_display(_bar if shows_bars else _log_lines)

    silence_libraries()
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if shows_bars else "1")


def _bar(items: Iterable[Any], label: str, total: int | None) -> Iterable[Any]:
    """Show a loop's progress as a bar, for a terminal."""
    from tqdm import tqdm

    return tqdm(items, label, total, leave=False, delay=0.5, disable=total is None)


def _log_lines(items: Iterable[Any], label: str, total: int | None) -> Iterator[Any]:
    """Yield the items, and report the progress in an occasional line, for a log file."""
    from matcli.progress import log

    started = reported = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        elapsed = now - started
        # Lines thin out as the job grows long, so that a night's log stays short.
        if total and now - reported > max(_SECONDS_BETWEEN_LOG_LINES, elapsed / 4):
            log.info(f"{label}: {done} of {total}, about {elapsed * (total - done) / done:.0f} s left")
            reported = now

"""The list of commands, and the one place where a failure becomes a line and an exit status.

A command is a function with Typer annotations and one entry in ``COMMANDS``. A parameter whose type
is a dataclass, such as ``source: Source``, stands for all the options that are its fields. To
refuse something, raise ``ValueError``. ``--help`` imports every command's module, so those reach
the numerical code lazily, through ``eb``.
"""

import dataclasses
import inspect
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

import expfam_bregman as eb
from expfam_bregman.cli.output import tell
from expfam_bregman.cli.process import prepare_process

# Each command, and the module of this package that has a function of that name.
COMMANDS = {
    "demo": "demo",
    "divergence": "divergence",
    "select": "select",
    "fit": "fit",
    "predict": "predict",
    "compare": "compare",
    "cluster": "cluster",
    "cocluster": "factor",
    "factorize": "factor",
    "latent": "latent",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    if arguments is None:
        prepare_process()
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        # What a library will change next is for programmers, not for someone running a command.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            warnings.showwarning = lambda message, *_, **__: tell("warning", str(message))
            return (
                _application(arguments[0])(arguments, "expfam-bregman", standalone_mode=False) or 0
            )
    except typer.TyperException as error:
        tell("error", f"{error.format_message().rstrip('.')}. See --help.".replace("?.", "?"))
        return 2
    except OSError as error:
        tell("error", f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError as error:
        tell("error", f"Out of memory. {error}")
    except (ValueError, ImportError) as error:
        tell("error", str(error))
    except KeyboardInterrupt:
        return 130
    return 1


def _application(first_argument: str) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        module = import_module(f"{__package__}.{COMMANDS[name]}")
        app.command(name)(_with_flat_options(getattr(module, name)))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(eb.__version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Choose a noise model, get its Bregman divergence, and fit mixtures and clusterings."""


def _with_flat_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with each dataclass parameter replaced by that class's fields."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(kind := parameter.annotation, type) and dataclasses.is_dataclass(kind):
            groups[name] = kind
            flat.extend(inspect.signature(kind).parameters.values())
        else:
            flat.append(parameter)

    def run(**values: Any) -> None:
        _refuse_shared_paths([value for value in values.values() if isinstance(value, Path)])
        for name, kind in groups.items():
            values[name] = kind(**{f.name: values.pop(f.name) for f in dataclasses.fields(kind)})
        command(**values)
        sys.stdout.flush()

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    run.__doc__ = command.__doc__
    return run


def _refuse_shared_paths(paths: list[Path]) -> None:
    """An output must replace neither an input nor another output."""
    seen = set()
    for path in paths:
        identity = (
            (path.stat().st_dev, path.stat().st_ino) if path.exists() else os.path.abspath(path)
        )
        if identity in seen:
            raise ValueError(f"{path} is named twice. Give each input and output its own file.")
        seen.add(identity)

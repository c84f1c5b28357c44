"""The command line. Each command is one module, imported only when it runs."""

import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword

from istd import __version__
from istd.core.errors import InputError, IstdError
from istd.core.install import require_full
from istd.core.memory import restart_without_thread_cache, reuse_freed_memory

COMMANDS = {
    "demo": "Run the whole pipeline, on simulated sensors or on your data sets",
    "inspect": "Check data sets or a new sensor's frames, and describe them",
    "generate": "Align data sets, fuse targets into new backgrounds and write shards",
    "train": "Train a detector on shards or data sets",
    "evaluate": "Score a model or a folder of predictions",
    "predict": "Find targets in frames, stacks and video",
    "adapt": "Tune a detector to a new sensor, from its frames without targets",
    "export": "Write a model as ONNX, with its preprocessing inside",
    "sweep": "Search for the best noise level and K, or any other options, with Ray Tune",
    "ablate": "Run the paper's experiments on your data, over several seeds",
    "report": "Make a page of tables and plots from the studies in MLflow",
    "compare": "Score models and predictions side by side, as a paper's table and figures",
    "ui": "Show the recorded runs in MLflow's UI",
    "import": "Turn a checkpoint of BasicIRSTD or SCTransNet into a model file",
}


def main(argv: Sequence[str] | None = None) -> int:
    # The deepspeed launcher adds --local_rank, and also sets it in the environment.
    arguments = [a for a in (sys.argv[1:] if argv is None else argv) if not a.startswith("--local_rank=")]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_usage())
        return 0
    if arguments[0] == "--version":
        print(__version__)
        return 0
    if argv is None and arguments[0] == "train":  # a caller that gives arguments has a program of its own
        restart_without_thread_cache()
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # our own errors name the file
    from istd.core.console import show_logs

    reuse_freed_memory()
    show_logs(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        name = arguments[0]
        if name not in COMMANDS:
            raise InputError(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
        if name != "predict":
            require_full(f"`istd {name}`")
        import_module(f"istd.cli.{name}_" if iskeyword(name) else f"istd.cli.{name}").run(arguments[1:])
    except IstdError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _usage() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: istd COMMAND [options]\n\nInfrared small target detection that survives a change of sensor.\n\n"
        f"commands:\n{commands}\n\n`istd COMMAND --help` lists a command's options."
    )

"""Arguments in, text out. Each command is a module with `add_arguments` and `run`."""

import argparse
import importlib
import keyword
from typing import NoReturn

from jaxseg.errors import UserError, unknown

COMMANDS = {
    "train": "Train a model, evaluate it and write a report. Run again, it resumes.",
    "evaluate": "Score one run, or several as an ensemble.",
    "sweep": "Train variants over several seeds, and compare them.",
    "plan": "Estimate what a config needs on a TPU slice or GPUs, without the hardware.",
    "predict": "Write masks, overlays and anomaly maps for a file or a folder.",
    "tune": "Search for post-processing that helps on validation data, and store it.",
    "score": "Score masks or anomaly maps made by any tool.",
    "inspect": "Say what a data set holds and what is wrong with it.",
    "convert": "Write a data set as folders, TFRecord or ArrayRecord.",
    "clean": "Find bad masks, train on the rest and pseudo-label them.",
    "export": "Write a run as a PyTorch folder or an ONNX file, checked against the run.",
    "import": "Turn an smp, torchvision or transformers model into a run.",
    "cluster": "Segment pictures by k-means, with no labels and no training.",
    "models": "List the encoders and decoders, with their sizes and weights.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def run(words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help"):
        print(_overview())
        return 0
    name = "train" if words[0].startswith("-") else words.pop(0)
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command = importlib.import_module(f"jaxseg.cli.{name}{'_' * keyword.iskeyword(name)}")
    parser = _Parser(prog=f"jaxseg {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    return command.run(_parse(parser, words)) or 0


def _parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parses `words`, with every `--config.name=value` collected in `overrides`."""
    flags = [flag for action in parser._actions for flag in action.option_strings]
    config_flags = parser.get_default("config_flags") or []
    sections = tuple({"".join(flag.rpartition(".")[:2]) for flag in config_flags})
    overrides, rest = {}, []
    remaining = iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        if word == "--":
            rest += [word, *remaining]
        elif flag.startswith(sections):
            if not equals and (value := next(remaining, "--")).startswith("--"):
                raise UserError(f"{flag} needs a value: write {flag}=VALUE.")
            overrides[flag.removeprefix("--config.")] = value
        elif flag.startswith("--") and flag not in flags:
            raise unknown("option", flag, flags + config_flags)
        else:
            rest.append(word)
    return parser.parse_intermixed_args(rest, argparse.Namespace(overrides=overrides))


def _overview() -> str:
    rows = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: jaxseg [COMMAND] [options]\n\n"
        f"Semantic segmentation for JAX. With no command word it trains.\n\n{rows}\n\n"
        "Start with `jaxseg train --config quickstart` or `jaxseg train --data FOLDER`.\n"
        "`jaxseg COMMAND --help` lists a command's options."
    )

import argparse
import json
from typing import Any

from jaxseg.cli import options
from jaxseg.config import Config, load_config
from jaxseg.config.hardware import CHIPS, parse_slice
from jaxseg.config.loading import checked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a config file, or a shipped one's name")
    parser.add_argument(
        "--slice",
        required=True,
        metavar="CHIP-N",
        help=f"such as v5e-256; chips: {', '.join(CHIPS)}",
    )
    parser.add_argument("--classes", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--bands", type=int, default=3, help="default: %(default)s")
    options.add_json(parser)
    options.add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    parse_slice(args.slice)
    config = checked(load_config(args.config) if args.config else Config(), args.overrides)

    import jaxseg

    members = {"": config} if isinstance(config, Config) else config
    plans = {
        name: jaxseg.plan(member, args.slice, classes=args.classes, bands=args.bands)
        for name, member in members.items()
    }
    if args.json:
        print(json.dumps(plans.get("", plans)))
        return
    for name, plan in plans.items():
        print(f"{name}: " * bool(name) + _describe(plan))
    print("Assumptions", *plan["assumptions"], sep="\n- ")


def _describe(plan: dict[str, Any]) -> str:
    state, activations, room = (
        plan[f"{it}_bytes"] / 1e9 for it in ("state", "activation", "device")
    )
    verdict = "fits" if plan["fits"] else "too much: see train.accumulate, remat and height_shards"
    rows = {
        "devices": plan["devices"],
        "batch": f"{plan['batch_size']} crops of {plan['crop']} pixels",
        "parameters": f"{plan['parameters']:,}",
        "FLOPs per device": f"{plan['flops'] / 1e9:,.0f} G a step",
        "memory per device": f"{state:.2f} GB state + {activations:.2f} GB activations",
        "memory available": f"{room:.0f} GB ({verdict})",
        "communication per device": f"{plan['communication_bytes'] / 1e6:,.0f} MB a step",
        "estimated step time": f"{plan['step_seconds'] * 1e3:.1f} ms",
        "estimated images a second": f"{plan['images_per_second']:,.0f}",
    }
    title = f"{plan['model']}, {plan['classes']} classes, {plan['bands']} bands\n"
    return title + "".join(f"  {name:<27}{value}\n" for name, value in rows.items())

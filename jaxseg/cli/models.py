"""`jaxseg models`."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one object")


def run(args: argparse.Namespace) -> None:
    from jaxseg.models.listing import list_models

    listing = list_models()
    if args.json:
        print(json.dumps(listing, indent=2))
        return
    print(f"{'encoder':<18}{'parameters':>11}  {'default weights':<43}licence")
    for name, row in listing["encoders"].items():
        weights = row["weights"] or {"source": "none", "licence": ""}
        print(f"{name:<18}{row['parameters']:>11,}  {weights['source']:<43}{weights['licence']}")
    print(f"\n{'decoder':<18}{'parameters':>11}  with its head, for two classes")
    for name, row in listing["decoders"].items():
        print(f"{name:<18}{row['parameters']:>11,}  on {row['on']}")
    print("\nChoose with --config.model.encoder and --config.model.decoder.")
    print("Non-commercial weights load only when --config.model.weights names them.")

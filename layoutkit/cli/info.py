"""`layoutkit info`"""

import argparse
import json

from layoutkit import onednn
from layoutkit.bench.system import describe_system


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    facts = describe_system()
    if path := onednn.availability().path:
        facts["oneDNN"] += f", {path}"
    lines = "\n".join(f"{name:<10} {value}" for name, value in facts.items())
    print(json.dumps(facts, indent=2) if arguments.json else lines)
    return 0

"""Takes the package from the checkout. A source archive has no checkout, and holds its own copy."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class FromTheCheckout(BuildHookInterface):
    def initialize(self, version, build_data):
        if not Path(self.root, "calibayes").exists():
            build_data["force_include"]["../src/calibayes"] = "calibayes"

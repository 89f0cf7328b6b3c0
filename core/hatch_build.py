"""Takes the version and the files from the checkout. A source archive holds its own copy."""

import re
import tomllib
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


class Version(MetadataHookInterface):
    def update(self, metadata):
        """Add +core, so that pip sees another version and replaces one build by the other."""
        package = Path(self.root, "calibayes")
        package = package if package.exists() else Path(self.root, "../src/calibayes")
        source = (package / "__init__.py").read_text(encoding="utf-8")
        metadata["version"] = re.search(r'__version__ = "(.+)"', source)[1] + "+core"


class Files(BuildHookInterface):
    def initialize(self, version, build_data):
        """Include exactly the files of the whole build."""
        if Path(self.root, "calibayes").exists():
            return
        whole = tomllib.loads(Path(self.root, "../pyproject.toml").read_text(encoding="utf-8"))
        template = whole["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
        for source, target in {"src/calibayes": "calibayes", **template}.items():
            build_data["force_include"][f"../{source}"] = target

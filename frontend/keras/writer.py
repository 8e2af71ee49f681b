"""The library that wrote a file. Its version decides what a layer means."""

import re
from dataclasses import dataclass, field

Version = tuple[int, ...]


def parse_version(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


@dataclass
class Writer:
    """`text` is the file's `keras_version`, such as `2.2.4-tf` or `tfjs-layers 4.22.0`."""

    text: str
    backend: str = "tensorflow"
    changes: set[Version] = field(default_factory=set)
    """The versions in which a meaning changed that this model depends on."""

    def __post_init__(self) -> None:
        self.is_tfjs = self.text.startswith("tfjs")
        # TensorFlow.js's own layers are modelled on this release.
        self.version = (2, 2, 4) if self.is_tfjs else parse_version(self.text)
        self.major = self.version[0]
        self.is_standalone = self.version < (2, 4) and "-tf" not in self.text
        """Whether it is older than, or apart from, the Keras inside TensorFlow."""

    def since(self, *version: int) -> bool:
        """Whether the writer has a change of meaning. Ask only where the answer matters, since it is recorded."""
        self.changes.add(version)
        return self.version >= version

    def agrees_with(self, other: Version) -> bool:
        """Whether another version gives this model the same meaning."""
        return all((self.version >= change) == (other >= change) for change in self.changes)

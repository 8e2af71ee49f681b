"""The files that users run, each on a real engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tf2ir.api import write
from tf2ir.export.engines import Unavailable
from tf2ir.export.exporters import EXPORTERS, Exporter
from tf2ir.ir import ConversionError, Graph, Node
from tf2ir.ir.graph import find_name
from tf2ir.ir.tensor_type import Array

Backend = Callable[[Graph, Mapping[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class Export:
    """A format with the options of `save`. Feeds and results are in the graph's layout, whatever the file's."""

    format: str
    options: Mapping[str, Any]

    @property
    def exporter(self) -> Exporter:
        return EXPORTERS[f".{self.format}"].for_target(self.options.get("target"))

    @property
    def engine(self) -> str:
        return self.exporter.engine

    def run(self, graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
        fed, given = self._moves("inputs", graph.inputs), self._moves("outputs", graph.outputs)
        arrays = [np.asarray(np.moveaxis(feeds[name], *fed.get(name, ((), ()))), order="C") for name in graph.inputs]
        with TemporaryDirectory() as folder:
            try:
                written = write(graph, path := Path(folder, f"model.{self.format}"), self.options)
            except ConversionError as error:
                if self.options:  # the caller asked for this very file
                    raise
                raise Unavailable(f"the graph cannot be exported: {error}") from None
            file_feeds = dict(zip(written.inputs, arrays, strict=True))
            run = self.exporter.run
            assert run
            results = run(path, file_feeds, list(written.outputs))
        named = zip(graph.outputs, results, strict=True)
        return {name: np.moveaxis(x, *given.get(name, ((), ()))[::-1]) for name, x in named}

    def _moves(self, side: str, targets: Mapping[str, Node]) -> dict[str | None, tuple[Sequence[int], Sequence[int]]]:
        """Where the channels of an input or an output are in the graph, and where in the file."""
        moves = {"nchw": ([-1], [1]), "nhwc": ([1], [-1])}
        return {find_name(name, targets): moves[to] for to in moves for name in self.options.get(f"{side}_as_{to}", ())}

    def run_part(self, graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Without the options that name the whole graph's inputs and outputs."""
        options = {name: value for name, value in self.options.items() if "_as_" not in name}
        try:
            return Export(self.format, options).run(graph, feeds)
        except ConversionError as error:
            raise Unavailable(f"a part of the graph cannot be exported: {error}") from None


def usual_exports(dialect: str | None, target: str | None = None) -> list[Export]:
    """ONNX, and MLIR only if it is asked for, since IREE takes long to compile it."""
    return [
        Export("onnx", {} if target is None else {"target": target}),
        *([Export("mlir", {"dialect": dialect})] if dialect else []),
    ]

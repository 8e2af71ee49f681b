"""Finds where to cut a model so that what is refused falls outside."""

from collections.abc import Collection

from tf2ir.frontend.reader import Attempt, Role
from tf2ir.ir.reachability import Reachability

Tensors = dict[str, None]
"""An ordered set."""

_FEW = 4


class Cutter(Reachability[str]):
    """What reaches what among an attempt's tensors."""

    def __init__(self, attempt: Attempt) -> None:
        self._tensors, self._outputs = attempt.tensors, list(attempt.outputs.values())
        sources = {name: tensor.sources for name, tensor in attempt.tensors.items()}
        super().__init__(sources, lambda name: attempt.tensors[name].role == "shape")
        self._inputs, self._layers = self._with_role("input"), self._with_role("layer")

    def around(self, refused: Collection[str]) -> tuple[list[str], list[str]]:
        """The inputs that skip refused preprocessing, and the outputs that stop before all else that is refused."""
        bodies = {self._tensors[name].body for name in refused} - {""}
        refused = dict.fromkeys([*refused, *(name for name, x in self._tensors.items() if x.body in bodies)])
        before_layers, after_layers = self.upstream(self._layers), self.downstream(self._layers)
        lost = self.downstream(name for name in refused if name in after_layers)
        before_network = {self._tensors[x].node for x in self.upstream(x for x in self._layers if x not in lost)}
        leading = {name: None for name in refused if self._tensors[name].node in before_network}
        if not self._layers and not self._before(refused, []):
            leading = refused
        packs = self._with_role("pack").keys() & self.downstream(leading).keys() - after_layers.keys()
        inputs = self._after(leading | dict.fromkeys(self._in_file_order(packs)))
        trailing = [name for name in refused if name not in leading]
        outputs = self._before(trailing, inputs) if trailing else []
        if len(outputs) > _FEW:  # post-processing takes the network's results apart before it needs anything refused
            splits = self._with_role("split").keys() & self.fed_by(self._layers).keys() - before_layers.keys()
            outputs = self._before([*trailing, *splits], inputs)
        return self._in_file_order(inputs), self._in_file_order(outputs)

    def last_layers(self) -> list[str]:
        """The convs and matrix products that lead to no other."""
        before = self.upstream(source for layer in self._layers for source in self._tensors[layer].sources)
        return [layer for layer in self._layers if layer not in before and not self._tensors[layer].body]

    def _with_role(self, role: Role) -> Tensors:
        return {name: None for name, tensor in self._tensors.items() if tensor.role == role}

    def _in_file_order(self, names: Collection[str]) -> list[str]:
        return list(filter(set(names).__contains__, self._tensors))

    def _after(self, refused: Tensors) -> list[str]:
        """The last tensors that are, or lead to, refused ones, and that carry what those make."""
        before, after = self.upstream(refused), self.downstream(refused)
        return [name for name in before if name in after and any(user not in before for user in self.users[name])]

    def _before(self, refused: Collection[str], inputs: list[str]) -> list[str]:
        """The last tensors that are computed from the inputs without anything refused. None lies in a body."""
        lost, data = self.downstream(refused), {*inputs, *self._inputs}
        computed = self.fed_by(x for x in self.fed_by(data) if x not in data and self._tensors[x].role != "copy")
        edge = [source for name in lost for source in self._tensors[name].sources] + self._outputs
        return [x for x in dict.fromkeys(edge) if x in computed and x not in lost and not self._tensors[x].body]

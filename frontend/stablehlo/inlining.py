"""Inlines a module's calls. Equal operations become one, since JAX works out each size anew wherever it needs it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tf2ir.frontend.stablehlo.bytecode import Block, Declared, Statement
from tf2ir.frontend.stablehlo.idioms import simplified
from tf2ir.frontend.stablehlo.operation import Body, Operation, in_order
from tf2ir.frontend.stablehlo.translation import TRANSLATORS
from tf2ir.ir import ConversionError
from tf2ir.ir.ops.base import require

MAX_DEPTH = 64
"""This limits calls and regions together."""
MAX_STATEMENTS = 2_000_000


def inlined_main(functions: Mapping[str, Block]) -> Body:
    inliner = _Inliner(functions)
    main = inliner.function("main")
    return inliner.body(main, inliner.parameters(list(main.arguments.values())), {})


class _Inliner:
    def __init__(self, functions: Mapping[str, Block]) -> None:
        self._functions = functions
        self._level = self._depth = self._count = 0
        self._made: dict[Hashable, list[Operation]] = {}
        self._checks: list[Operation] = []

    def function(self, name: str) -> Block:
        require(name in self._functions, f"its module has no function {name!r}")
        return self._functions[name]

    def parameters(self, types: Sequence[Declared]) -> list[Operation]:
        return [Operation("parameter", (), (declared,), level=self._level + 1) for declared in types]

    def body(self, block: Block, arguments: Sequence[Operation], values: dict[int, Operation]) -> Body:
        outer = self._made, self._checks
        self._made, self._checks, self._level = {}, [], self._level + 1
        results = self._block(block, arguments, values)
        body = Body(tuple(x for x in arguments if x.level == self._level), tuple(results), tuple(self._checks))
        (self._made, self._checks), self._level = outer, self._level - 1
        return body

    def _block(self, block: Block, arguments: Sequence[Operation], values: dict[int, Operation]) -> list[Operation]:
        self._depth, self._count = self._depth + 1, self._count + len(block.statements)
        require(self._depth <= MAX_DEPTH, f"its module is recursive, or nests calls past the limit of {MAX_DEPTH}")
        require(self._count <= MAX_STATEMENTS, f"with its calls inlined, its module passes {MAX_STATEMENTS:,} ops")
        require(len(arguments) == len(block.arguments), "its module calls a function with other operands than it takes")
        values.update(zip(block.arguments, arguments, strict=True))
        for statement in block.statements:
            operands = tuple(values[number] for number in statement.operands)
            kind = id(statement) if statement.regions else (statement.name, id(statement.attributes))
            key = kind, operands, tuple(statement.results.values())
            if statement.regions or key not in self._made:
                self._made[key] = self._statement(statement, operands, values)
            values.update(zip(statement.results, self._made[key], strict=True))
        self._depth -= 1
        return [values[number] for number in block.returned]

    def _statement(
        self, statement: Statement, operands: tuple[Operation, ...], values: dict[int, Operation]
    ) -> list[Operation]:
        name, attributes, types = statement.name, statement.attributes, tuple(statement.results.values())
        if name == "call" or (name == "composite" and attributes["name"] not in TRANSLATORS):
            return self._block(self.function(attributes.get("callee") or attributes["decomposition"]), operands, {})
        if name == "while":
            return self._loop(statement, operands, values)
        blocks = statement.regions
        if name == "custom_call":
            blocks = [self.function(callee) for callee in attributes.get("called_computations", ())]
        bodies = [self.body(block, self.parameters(list(block.arguments.values())), values) for block in blocks]
        own_name = {"compare": "comparison_direction", "composite": "name", "custom_call": "call_target_name"}.get(name)
        if own_name is not None:
            name = f"@{attributes[own_name]}" if name == "custom_call" else attributes[own_name]
        return self._results(name, operands, types, attributes, bodies)

    def _loop(self, loop: Statement, starts: tuple[Operation, ...], values: dict[int, Operation]) -> list[Operation]:
        """Inline a loop, which does not carry what its body passes on unchanged."""
        _, iteration = loop.regions
        changing = [
            k for k, (old, new) in enumerate(zip(iteration.arguments, iteration.returned, strict=True)) if old != new
        ]
        types = tuple(list(loop.results.values())[k] for k in changing)
        arguments = list((dict(enumerate(starts)) | dict(zip(changing, self.parameters(types), strict=True))).values())
        test, body = (self.body(block, arguments, values) for block in loop.regions)
        body = replace(body, results=tuple(body.results[k] for k in changing))
        results = self._results("while", tuple(starts[k] for k in changing), types, {}, [test, body])
        return list((dict(enumerate(starts)) | dict(zip(changing, results, strict=True))).values())

    def _results(
        self,
        name: str,
        operands: tuple[Operation, ...],
        types: tuple[Declared, ...],
        attributes: Mapping[str, Any],
        bodies: Sequence[Body],
    ) -> list[Operation]:
        level = self._level
        read = in_order([x for body in bodies for x in (*body.checks, *body.results)], level=level + 1)
        captured = [x for x in read if x.level <= level and x.name != "constant"]
        whole = Operation(name, (*operands, *captured), types, attributes, tuple(bodies), len(captured), level)
        if name == "@shape_assertion":
            self._checks.append(_checked(whole))
        whole = simplified(whole)
        if len(types) == 1:
            return [whole]
        return [Operation("result", (whole,), (item,), {"index": k}, level=level) for k, item in enumerate(types)]


def _checked(assertion: Operation) -> Operation:
    """Give an assertion the two sides of its comparison as operands."""
    condition = assertion.operands[0] if assertion.operands else None
    if condition is None or condition.name not in ("EQ", "GE", "LE"):
        raise ConversionError("its module asserts something other than a comparison of two sizes")
    return replace(assertion, operands=condition.operands, attributes={"direction": condition.name})

"""Models a compiled step's cost from its optimised text, for a device that is not there.

A kernel moves all that it reads and writes, with no cache. Loops count once for each trip, and
every branch is taken. A kernel's time is the largest that its bytes, its FLOP or its launch need.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

_LAUNCH_SECONDS = 2e-6
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "partition-id"}
_FREE |= {"after-all", "opt-barrier", "replica-id"}
_FUSIONS = ("fusion", "fusion-start")  # The second runs beside other kernels.
_COLLECTIVE = re.compile(r"all-to-all|all-gather|all-reduce|reduce-scatter|collective-permute")
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?")
_CALLED = re.compile(r"(?:calls|body|to_apply|_computations?)=(\{[^}]*\}|%[\w.-]+)")
_SCOPES = ("attention", "vocabulary", "optimiser")  # The model's `jax.named_scope`s.


class Instruction(NamedTuple):
    result: str  # Its type, which may be a tuple of arrays.
    operation: str
    operands: list[str]
    rest: str


Computation = dict[str, Instruction]  # The last is its root.


def _names(text: str) -> list[str]:
    return re.findall(r"%([\w.-]+)", text)


def _shapes(result: str) -> list[list[int]]:
    return [[int(n) for n in sizes.split(",") if n] for *_, sizes in _ARRAY.findall(result)]


def _bytes(result: str) -> int:
    bits = (int(each or 8) for _, each, _ in _ARRAY.findall(result))
    return sum(n * math.prod(shape) // 8 for n, shape in zip(bits, _shapes(result), strict=True))


def _read(name: str, body: Computation, readers: list[Instruction]) -> int:
    """The bytes of an array that these instructions read."""
    found = 0
    for each in readers:
        if name not in each.operands:
            continue
        is_sliced = each.operands[0] == name
        if each.operation == "bitcast":
            alias = next(key for key, other in body.items() if other is each)
            found += _bytes(each.result) if each is readers[-1] else _read(alias, body, readers)
        elif is_sliced and each.operation in ("slice", "dynamic-slice"):
            found += _bytes(each.result)
        elif not (is_sliced and each.operation == "dynamic-update-slice"):
            return _bytes(body[name].result)
    return min(found, _bytes(body[name].result))


def _written(root: Instruction, body: Computation) -> int:
    """XLA updates a slice in place."""
    if root.operation in ("tuple", "bitcast"):
        return sum(_written(body[name], body) for name in root.operands)
    if root.operation == "dynamic-update-slice":
        return _bytes(body[root.operands[1]].result)
    return _bytes(root.result)


class Program:
    def __init__(self, text: str):
        self.computations: dict[str, Computation] = {}
        for line in text.splitlines():
            if line.startswith(("%", "ENTRY")):
                name = "entry" if line.startswith("ENTRY") else _names(line)[0]
                current = self.computations[name] = {}
            elif match := _INSTRUCTION.fullmatch(line):
                current[match[1]] = Instruction(
                    match[2], match[3], _names(match[4]), match[5] or ""
                )

    def _called(self, instruction: Instruction) -> list[Computation]:
        names = _names(" ".join(_CALLED.findall(instruction.rest)))
        return [self.computations[name] for name in names]

    def kernels(
        self, body: Computation, times: int
    ) -> Iterator[tuple[Instruction, Computation, int]]:
        for each in body.values():
            if each.operation in ("while", "conditional", "call", "async-start"):
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', each.rest)
                for called in self._called(each):
                    yield from self.kernels(called, times * (int(trips[1]) if trips else 1))
            elif each.operation not in _FREE and not each.operation.endswith("-done"):
                yield each, body, times

    def bytes_moved(self, kernel: Instruction, body: Computation) -> int:
        """A loop's step touches only its own slice of an array that holds every step's."""
        if kernel.operation not in _FUSIONS:
            read = (_read(name, body, [kernel]) for name in kernel.operands)
            return sum(read) + _written(kernel, body)
        fused = self._called(kernel)[0]
        inputs = [name for name, each in fused.items() if each.operation == "parameter"]
        read = (_read(name, fused, list(fused.values())) for name in inputs)
        return sum(read) + _written(list(fused.values())[-1], fused)

    def flop(self, kernel: Instruction, body: Computation) -> int:
        """Of matrix products, which are nearly all that there are."""
        if kernel.operation in _FUSIONS:
            fused = self._called(kernel)[0]
            return sum(self.flop(each, fused) for each in fused.values())
        if "__cudnn$fmha" in kernel.rest:
            B, T, H, K = _shapes(body[kernel.operands[0]].result)[0]
            return (5 if "Backward" in kernel.rest else 2) * B * H * T * T * K  # Causal.
        if summed := re.search(r'lhs_contracting_dim\w+"?[=:][{\[](.*?)[}\]]', kernel.rest):
            left = _shapes(body[kernel.operands[0]].result)[0]
            depth = math.prod(left[int(axis)] for axis in re.findall(r"\d+", summed[1]))
            return 2 * depth * math.prod(_shapes(kernel.result)[0])
        return 0


def _part(kernel: Instruction, flop: int) -> str:
    if _COLLECTIVE.match(kernel.operation):
        return "collectives"
    origin = re.search(r'op_name="(.*?)"', kernel.rest)
    scopes = [scope for scope in _SCOPES if origin and re.search(rf"\b{scope}\b", origin[1])]
    return scopes[0] if scopes else "products" if flop else "rest"


def summarise(text: str, flop_per_second: float, bytes_per_second: float) -> dict[str, Any]:
    """One device's kernels, GB, TFLOP and milliseconds, in all and by part of the model."""
    program = Program(text)
    parts: dict[str, Counter[str]] = defaultdict(Counter)
    collectives: dict[str, Counter[str]] = defaultdict(Counter)
    for kernel, body, times in program.kernels(program.computations["entry"], 1):
        moved, flop = program.bytes_moved(kernel, body), program.flop(kernel, body)
        seconds = max(moved / bytes_per_second, flop / flop_per_second, _LAUNCH_SECONDS)
        cost = {"kernels": 1, "gb": moved / 1e9, "tflop": flop / 1e12, "ms": seconds * 1e3}
        parts[_part(kernel, flop)].update({name: times * x for name, x in cost.items()})
        if kind := _COLLECTIVE.match(kernel.operation):
            collectives[kind[0]].update({name: times * cost[name] for name in ("kernels", "gb")})
    return {"total": sum(parts.values(), Counter()), "parts": parts, "collectives": collectives}

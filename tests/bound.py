"""An op with its operands, run as a command would run it: as an expression, on the engine."""

from spcli.engine.budget import Resources
from spcli.engine.expression import Leaf, Origin
from spcli.engine.function import ExpressionFunction
from spcli.engine.gradient import gradient as gradient_of
from spcli.engine.run import Runner
from spcli.kernels.cpu.device import cpu
from spcli.kernels.ops import op_class
from spcli.kernels.tensor import Number


class Bound:
    def __init__(self, name, *operands, **settings):
        self.name, self.operands, self.settings = name, operands, settings
        self.device, self.memory = cpu, cpu.free_memory()

    def on(self, device):
        self.device = device
        return self

    def within(self, memory):
        self.memory = memory
        return self

    def _built(self):
        runner = Runner(Resources(self.memory, device=self.device))
        given = {x: self.settings.get(x) for x in ("mask", "exclude")}
        masks = {name: x for name, x in given.items() if x is not None}
        op = op_class(self.name)(**self.settings | dict.fromkeys(masks, True))
        leaves = [Leaf(x.moved(self.device.upload)) for x in (*self.operands, *masks.values())]
        return runner, leaves, runner.graph.apply(Origin(self.name), op, *leaves)

    def spec(self):
        return self._built()[2].spec

    def shape(self):
        return self.spec().shape

    def forward(self):
        runner, _, result = self._built()
        return runner.tensors([result])[0]

    def function(self):
        runner, leaves, result = self._built()
        loaded = {leaf.source: leaf.source for leaf in leaves}
        return ExpressionFunction(result, leaves[: len(self.operands)], loaded, runner.resources)


def gradient(bound, wrt, cotangent=None):
    runner, leaves, result = bound._built()
    g = Leaf(Number(1.0) if cotangent is None else cotangent)
    return runner.tensors([gradient_of(runner.graph, result, leaves[wrt], g)])[0]


def tensor_operands(function):
    return [n for n, operand in enumerate(function.operands) if operand.number is None]

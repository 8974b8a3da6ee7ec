"""Models of one node, written compactly, and what a target's rules make of them.

A tensor is text such as "int8 1x4" (a scalar has no dimensions), with any of the words "const",
"variable", "plain" (no quantization), "channels", "blocks" and "rescaled". An array is a constant.
A function is called with the builder, and whether the tensor is an input.
"""

from dataclasses import dataclass, field, replace

import numpy as np

import lowlite
from lowlite.delegates.nodes import GraphView
from lowlite.delegates.targets import find_target


def _tensor(builder, text, is_input):
    if not isinstance(text, str):
        return text(builder, is_input) if callable(text) else text
    dtype, *words = text.split()
    shape = [int(extent) for word in words if word[0].isdigit() for extent in word.split("x")]
    details = {}
    if "channels" in words:
        details = {"scale": np.full(shape[0], 0.5)}
    elif "blocks" in words:
        details = {"scale": np.full((shape[0], shape[1] // 2), 0.5), "block_size": 2}
    elif dtype in ("int2", "int4", "int8", "uint8", "int16") and "plain" not in words:
        details = {"scale": 0.25 if "rescaled" in words else 0.5}
    dtype = dtype.upper()
    if "const" in words:
        return builder.constant(np.zeros(shape), dtype, **details)
    if is_input and "variable" not in words:
        return builder.input(shape, dtype, **details)
    return builder.tensor(shape, dtype, is_variable="variable" in words, **details)


@dataclass(frozen=True)
class Case:
    op: str
    inputs: list
    outputs: list
    options: dict = field(default_factory=dict)
    has_options: bool = True

    def __str__(self):
        return self.op

    def but(self, inputs=(), *outputs, **options):
        """With the inputs at some positions (a dict), the outputs or some options changed."""
        changed = list((dict(enumerate(self.inputs)) | dict(inputs)).values())
        return Case(self.op, changed, list(outputs or self.outputs), self.options | options)

    def retyped(self, old, new):
        def swap(tensors):
            return [each.replace(old, new) if isinstance(each, str) else each for each in tensors]

        return replace(self, inputs=swap(self.inputs), outputs=swap(self.outputs))

    def model(self):
        builder = lowlite.Builder()
        inputs = [_tensor(builder, each, True) for each in self.inputs]
        outputs = [_tensor(builder, each, False) for each in self.outputs]
        kind, _, name = self.op.partition(":")
        if kind == "CUSTOM":
            fields = np.int32(self.options.get("struct", []))
            builder.custom(name, inputs, outputs, fields.tobytes())
        elif name:
            builder.composite(name, inputs, outputs, builder.subgraph().finish())
        else:
            builder.op(self.op, inputs, outputs, **self.options)
        model = builder.build(outputs)
        if not self.has_options:
            operator = model.graphs[0].operators[0]
            operator.has_options, operator.options = False, {}
        return model

    def verdict(self, target, **settings):
        return lowlite.check(self.model(), target, **settings).nodes[0]


def cases(*rows):
    """A case for each operator in rows of (operators, inputs, outputs[, options])."""
    return {
        op: Case(op, inputs, [outputs] if isinstance(outputs, str) else outputs, *options)
        for ops, inputs, outputs, *options in rows
        for op in ops.split()
    }


def assert_accepts(target, case):
    verdict = case.verdict(target)
    assert (verdict.accepted, verdict.warnings, verdict.notes) == (True, (), ()), verdict


def assert_refuses(target, case, found):
    verdict = case.verdict(target)
    assert not verdict.accepted
    assert any(found in reason for reason in verdict.reasons), verdict.reasons


def assert_warns(target, case, found):
    verdict = case.verdict(target)
    assert verdict.accepted, verdict.reasons
    assert any(found in warning for warning in verdict.warnings), verdict.warnings


def rules_never_broken(target, models):
    """The text of each rule and warning that finds nothing in any of the models."""
    target = find_target(target)
    every = [*target.general_rules, *(rule for row in target.operators.values() for rule in row)]
    missing = {rule.text for rule in every if rule.kind != "note"}
    for model in models:
        node = GraphView(model, 0, target).nodes[0]
        causes = [finding.cause for finding in (*node.refusals, *node.remarks)]
        for rule in (*target.general_rules, *target.operators.get(node.name, ())):
            if rule.cause(target) in causes:
                missing.discard(rule.text)
    return missing

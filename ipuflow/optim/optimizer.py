"""What all optimisers share: from a loss to the gradients that an update uses, and whether it takes place."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from ipuflow import ops
from ipuflow.autodiff.gradients import check_loss
from ipuflow.autodiff.sweep import backward
from ipuflow.base.arguments import whole_number
from ipuflow.graph.tensor import Tensor
from ipuflow.graph.tracer import Tracer
from ipuflow.ir.errors import graph_error
from ipuflow.ir.nodes import FORWARD, UPDATING, Node
from ipuflow.ir.primitives.composites import BATCH_NORM
from ipuflow.ir.types import Shape
from ipuflow.ops.arguments import is_number
from ipuflow.ops.operands import constant
from ipuflow.optim.accumulation import Accumulator
from ipuflow.optim.joining import join_trained_layers
from ipuflow.optim.loss_scale import LossScale, adapt_scale, present_scale
from ipuflow.optim.settings import checked_number, parameter_groups
from ipuflow.optim.states import States, master_of
from ipuflow.target.dtypes import FLOATS

_CLIPPING_EPSILON = 1e-6  # as in torch.nn.utils.clip_grad_norm_

# `moment(name, function)` gives `function(the moment's value)`, and keeps that as its value for the next step.
Moment: TypeAlias = Callable[[str, Callable[[Tensor], Tensor]], Tensor]
# `rule(weight, gradient, moment)` gives the weight after a step.
UpdateRule: TypeAlias = Callable[[Tensor, Tensor, Moment], Tensor]


class StepReport(NamedTuple):
    """What `minimize` gives. These are scalar tensors, which cost nothing unless you use them, as in `g.output`.

    Attributes:
        gradient_norm: The 2-norm of all the gradients together, before any clipping.
        loss_scale: The factor that the loss had in this call.
        skipped: Whether the gradients overflowed, so that this call's update was left out.
    """

    gradient_norm: Tensor
    loss_scale: Tensor
    skipped: Tensor


class _Verdict(NamedTuple):
    """What becomes of a call's gradients. None stands for a factor of 1, and for a step that is always taken."""

    report: StepReport
    factor: Tensor | None  # that undoes the loss scale, and clips
    takes_step: Tensor | None


class Optimizer(ABC):
    """The base class of `SGD`, `Adam` and `AdamW`."""

    def __init__(self, parameters: Any, defaults: dict[str, Any]) -> None:
        self._name = type(self).__name__
        self._groups = parameter_groups(self._name, parameters, defaults)
        tracer = next(parameter for group in self._groups for parameter in group.parameters).builder
        assert isinstance(tracer, Tracer)
        self._tracer = tracer
        self._states = States(tracer)
        self._trained: dict[int, set[int]] = {}  # by entry point, the parameters that it updates
        for group in self._groups:
            self._check_learning_rate(group.settings["lr"])
            checked_number(self._name, "weight_decay", group.settings["weight_decay"])
            self._check_settings(group.settings)

    @abstractmethod
    def _check_settings(self, settings: dict[str, Any]) -> None:
        """Raise an error if one of a group's settings is wrong, of those that only this optimiser has."""

    @abstractmethod
    def _uses_step_count(self, settings: dict[str, Any]) -> bool:
        """Whether a group's update depends on how many steps came before it."""

    @abstractmethod
    def _rule(self, settings: dict[str, Any], lr: Tensor, steps: Tensor) -> UpdateRule:
        """How each parameter of a group is updated. `steps` counts the updates so far, this one included."""

    def minimize(
        self,
        loss: Tensor,
        *,
        max_norm: float | None = None,
        accumulate: int = 1,
        loss_scale: LossScale | float | None = None,
    ) -> StepReport:
        """Have each call of the present entry point take one step, which takes effect when the call ends.

        A parameter is left as it is if the loss does not depend on it, if it is not trainable, or if it is a
        batch norm's running mean or variance.

        Args:
            loss: A float tensor with one element.
            max_norm: If the 2-norm of all the gradients is greater, they are scaled down to this, as by
                `torch.nn.utils.clip_grad_norm_`.
            accumulate: The gradients of so many calls are summed, and only the last of those takes a step.
            loss_scale: A `LossScale`, or a number for one that never changes. By default it is `LossScale()` if the
                entry point computes in float16, and otherwise there is none.

        Returns:
            Tensors that tell how the step went.
        """
        self._check_loss(loss)
        if max_norm is not None and not (is_number(max_norm) and max_norm == math.inf):
            checked_number("minimize", "max_norm", max_norm)
        calls = whole_number("minimize's accumulate", accumulate, range(1, 2**31), error=graph_error)
        scaling = self._scaling(loss_scale)
        for group in self._groups:
            self._check_learning_rate(group.settings["lr"])  # it may belong to another entry point

        readers = _first_readers(self._tracer.nodes)
        join_trained_layers(self._tracer)
        with self._updating(loss.node.operation):
            scale = present_scale(scaling, self._states) if scaling else constant(self._tracer, 1, "float32")
            accumulator = Accumulator(self._states, calls) if calls > 1 else None
        gradients = self._gradients(loss, scale if scaling else 1.0, accumulator, readers)
        self._note_trained(gradients)

        with self._updating(loss.node.operation):
            ends_step = accumulator.is_last if accumulator else None
            report, factor, takes_step = self._verdict(gradients.values(), scale, scaling, max_norm, ends_step)
            rules = self._rules(takes_step)
        for group, rule in zip(self._groups, rules, strict=True):
            for parameter in filter(gradients.__contains__, group.parameters):
                with self._updating(readers[parameter.index]):
                    gradient = gradients[parameter] if factor is None else gradients[parameter] * factor
                    self._update(parameter, -gradient if group.settings["maximize"] else gradient, rule, takes_step)
        return report

    def _check_loss(self, loss: Tensor) -> None:
        check_loss("minimize", loss)
        self._tracer.require_readable("minimize", loss)
        if self._tracer.is_nested:
            raise graph_error("minimize works only outside loops and branches; return the loss from the body")
        if self._tracer.entry in self._trained:
            raise graph_error(f"this {self._name} already has a loss in this entry point; give it the sum of the two")

    def _updating(self, operation: str) -> AbstractContextManager[None]:
        """What is built in here has the phase "update", and the scope and the line of another operation."""
        return self._tracer.derived_from(operation, UPDATING, self._name.lower())

    def _check_learning_rate(self, lr: Any) -> None:
        if not isinstance(lr, Tensor):
            checked_number(self._name, "lr", lr)
            return
        self._tracer.require_readable(f"the learning rate of {self._name}", lr)
        if lr.size != 1 or lr.dtype.name not in FLOATS:
            raise graph_error(f"{self._name} needs one float as its learning rate, not {lr.dtype} of shape {lr.shape}")

    def _learning_rate(self, lr: Tensor | float) -> Tensor:
        return lr.reshape(()).astype("float32") if isinstance(lr, Tensor) else constant(self._tracer, lr, "float32")

    def _scaling(self, given: Any) -> LossScale | None:
        if isinstance(given, LossScale):
            return given
        if is_number(given):
            return LossScale(given, growth_factor=1, backoff_factor=1)
        if given is not None:
            raise graph_error(f"minimize needs an ipu.optim.LossScale or a number as loss_scale, not {given!r:.40}")
        return LossScale() if _computes_in_float16(self._tracer) else None

    def _trainable(self) -> list[Tensor]:
        nodes = self._tracer.nodes
        statistics = {source for node in nodes if node.primitive is BATCH_NORM for source in node.inputs[1:3]}
        frozen = self._tracer.notes.frozen | {nodes[index].name for index in statistics}
        return [
            parameter
            for group in self._groups
            for parameter in group.parameters
            if parameter.dtype.name in FLOATS and parameter.node.name not in frozen
        ]

    def _gradients(
        self, loss: Tensor, scale: Tensor | float, accumulator: Accumulator | None, readers: dict[int, str]
    ) -> dict[Tensor, Tensor]:
        """By parameter. They are float32, still scaled, and summed over the step's calls so far."""
        trainable = self._trainable()
        gradients = {}
        for parameter, gradient in zip(trainable, backward(loss, trainable, scale), strict=True):
            if gradient is None:
                continue
            with self._updating(readers.setdefault(parameter.index, loss.node.operation)):
                gradient = ops.all_reduce(gradient.astype("float32"), "mean")
                gradients[parameter] = accumulator.add(parameter, gradient) if accumulator else gradient
        if not gradients:
            raise graph_error(
                f"the loss depends on none of the trainable parameters that {self._name} has; check that they are "
                "this model's, and that no detach, comparison or integer lies on every path from them"
            )
        return gradients

    def _note_trained(self, parameters: Iterable[Tensor]) -> None:
        """PyTorch counts each parameter's steps. Here they share one count, so they must all take the same steps."""
        trained = {parameter.index for parameter in parameters}
        uses_count = any(self._uses_step_count(group.settings) for group in self._groups)
        if uses_count and any(others != trained for others in self._trained.values()):
            raise graph_error(
                f"this {self._name} updates other parameters in another entry point, and has one count of steps for "
                "all; give each entry point an optimiser of its own"
            )
        self._trained[self._tracer.entry] = trained

    def _verdict(
        self,
        gradients: Collection[Tensor],
        scale: Tensor,
        scaling: LossScale | None,
        max_norm: float | None,
        ends_step: Tensor | None,
    ) -> _Verdict:
        """`ends_step` is None if every call does."""
        squares = _sum_of_all(gradients, ops.square)
        norm = ops.sqrt(squares) / scale
        factor = 1 / scale if scaling else None
        if max_norm is not None:
            factor = ops.minimum(max_norm / (norm + _CLIPPING_EPSILON), 1) / scale
        if scaling is None:
            return _Verdict(StepReport(norm, scale, constant(self._tracer, False, "bool")), factor, ends_step)

        is_finite = ops.isfinite(_sum_of_all(gradients) if max_norm is None else squares)
        adapt_scale(scaling, self._states, scale, is_finite, ends_step)
        if ends_step is None:
            return _Verdict(StepReport(norm, scale, ~is_finite), factor, is_finite)
        return _Verdict(StepReport(norm, scale, ~is_finite & ends_step), factor, is_finite & ends_step)

    def _rules(self, takes_step: Tensor | None) -> list[UpdateRule]:
        """Count the step, and give each group's rule for it."""
        counter = self._states.get("steps", dtype="int32")
        steps = counter + 1
        self._states.update(counter, steps, takes_step)
        return [self._rule(group.settings, self._learning_rate(group.settings["lr"]), steps) for group in self._groups]

    def _update(self, parameter: Tensor, gradient: Tensor, rule: UpdateRule, takes_step: Tensor | None) -> None:
        def moment(name: str, next_value: Callable[[Tensor], Tensor]) -> Tensor:
            state = self._states.get(f"{name} of {parameter.node.name}", parameter.shape)
            value = next_value(state)
            if takes_step is not None:  # the rule then reads the state's own memory, and needs no copy
                value = ops.where(takes_step, value, state)
            self._states.update(state, value)
            return value

        master = master_of(self._tracer, parameter)
        self._states.update(master, rule(master, gradient, moment), takes_step)


def _first_readers(nodes: Sequence[Node]) -> dict[int, str]:
    """By node, the first operation that reads it. A parameter's update belongs to that one's scope."""
    return {source: node.operation for node in reversed(nodes) if node.phase == FORWARD for source in node.inputs}


def _computes_in_float16(tracer: Tracer) -> bool:
    """Whether any node of the present entry point gives or reads a float16 value."""
    nodes = tracer.nodes
    members = {tracer.entry}
    for index, node in enumerate(nodes):
        if node.region in members:
            members.add(index)
    return any(nodes[value].dtype == "float16" for index in members for value in (index, *nodes[index].inputs))


def _sum_of_all(tensors: Iterable[Tensor], term: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
    """A sum over all the tiles is slow however few its terms, so tensors of one shape share one."""
    by_shape: dict[Shape, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        by_shape[tensor.shape].append(tensor)
    return reduce(ops.add, [ops.sum(reduce(ops.add, map(term, alike))) for alike in by_shape.values()])

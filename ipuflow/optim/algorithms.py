"""The optimisers' own settings, and their rules for one step."""

import math
from typing import Any

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.errors import graph_error
from ipuflow.optim.optimizer import Moment, Optimizer, UpdateRule
from ipuflow.optim.settings import checked_number


class SGD(Optimizer):
    """Stochastic gradient descent, as `torch.optim.SGD`.

    Args:
        parameters: The tensors to train, as a list or a dict, such as `g.parameters`. Or a list of groups, each a dict
            with its tensors under "params" and with any of the other arguments.
        lr: The learning rate. It may be a scalar tensor, such as an input, so that a schedule compiles nothing.
        momentum: The share of the last step's direction that is added to the gradient.
        dampening: The share of the gradient that is left out of that sum.
        weight_decay: This multiple of each weight is added to its gradient.
        nesterov: Whether to use Nesterov's momentum, which needs a momentum and no dampening.
        maximize: Whether to go up the gradient instead.
        foreach: Ignored. It chooses among PyTorch's own implementations.
        fused: Ignored likewise.
        differentiable: It must be false, since no gradient goes through an update.
    """

    def __init__(
        self,
        parameters: Any,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(parameters, defaults)

    def _check_settings(self, settings: dict[str, Any]) -> None:
        momentum = checked_number("SGD", "momentum", settings["momentum"])
        dampening = checked_number("SGD", "dampening", settings["dampening"])
        if settings["nesterov"] and (not momentum or dampening):
            raise graph_error("SGD with nesterov=True needs a momentum, and no dampening; give it momentum=0.9, say")

    def _uses_step_count(self, settings: dict[str, Any]) -> bool:
        return bool(settings["momentum"] and settings["dampening"])

    def _rule(self, settings: dict[str, Any], lr: Tensor, steps: Tensor) -> UpdateRule:
        momentum = settings["momentum"]
        decay = settings["weight_decay"]
        dampening = settings["dampening"]
        undamped = ops.where(steps == 1, 1.0, 1.0 - dampening)  # the first step starts the momentum with all of it

        def rule(weight: Tensor, gradient: Tensor, moment: Moment) -> Tensor:
            direction = gradient + decay * weight if decay else gradient
            if momentum:
                added = direction * undamped if dampening else direction
                velocity = moment("momentum", lambda last: momentum * last + added)
                direction = direction + momentum * velocity if settings["nesterov"] else velocity
            return weight - lr * direction

        return rule


class Adam(Optimizer):
    """Adam, as `torch.optim.Adam`.

    Args:
        parameters: As for `SGD`.
        lr: The learning rate, as a number or a scalar tensor.
        betas: How much of the running averages of the gradient, and of its square, each step keeps.
        eps: What is added to the denominator, so that it is never 0.
        weight_decay: This multiple of each weight is added to its gradient.
        amsgrad: Whether to divide by the greatest average of the square so far.
        maximize: Whether to go up the gradient instead.
        decoupled_weight_decay: Whether to decay the weights themselves, as `AdamW` does.
        foreach: Ignored. It chooses among PyTorch's own implementations.
        capturable: Ignored likewise.
        fused: Ignored likewise.
        differentiable: It must be false, since no gradient goes through an update.
    """

    def __init__(
        self,
        parameters: Any,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        fused: bool | None = None,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "differentiable": differentiable,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(parameters, defaults)

    def _check_settings(self, settings: dict[str, Any]) -> None:
        betas = settings["betas"]
        if not isinstance(betas, list | tuple) or len(betas) != 2:
            raise graph_error(f"{self._name} needs two numbers as betas, such as (0.9, 0.999), not {betas!r:.40}")
        for beta in betas:
            checked_number(self._name, "each of its betas", beta, below=1)
        checked_number(self._name, "eps", settings["eps"])

    def _uses_step_count(self, settings: dict[str, Any]) -> bool:
        return True

    def _rule(self, settings: dict[str, Any], lr: Tensor, steps: Tensor) -> UpdateRule:
        first_beta, second_beta = settings["betas"]
        decay = settings["weight_decay"]
        is_decoupled = settings["decoupled_weight_decay"]
        # Both bias corrections are folded into scalars, which leaves less to do for each weight.
        root_correction = ops.sqrt(_bias_correction(second_beta, steps))
        step_size = lr * root_correction / _bias_correction(first_beta, steps)
        eps = root_correction * float(settings["eps"])
        kept = 1 - lr * decay

        def rule(weight: Tensor, gradient: Tensor, moment: Moment) -> Tensor:
            if decay and is_decoupled:
                weight = weight * kept
            elif decay:
                gradient = gradient + decay * weight
            mean = moment("mean", lambda last: first_beta * last + (1 - first_beta) * gradient)
            square = moment("mean square", lambda last: second_beta * last + (1 - second_beta) * ops.square(gradient))
            divisor = square
            if settings["amsgrad"]:
                divisor = moment("greatest mean square", lambda last: ops.maximum(last, square))
            return weight - step_size * mean / (ops.sqrt(divisor) + eps)

        return rule


class AdamW(Adam):
    """Adam with decoupled weight decay, as `torch.optim.AdamW`: each step multiplies the weights by 1 - lr * decay.

    The arguments are those of `Adam`, but `weight_decay` is 0.01 by default.
    """

    def __init__(
        self,
        parameters: Any,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        fused: bool | None = None,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=True,
            differentiable=differentiable,
        )


def _bias_correction(beta: float, steps: Tensor) -> Tensor:
    """1 - beta ** steps, with all its digits even where beta is near 1."""
    return -ops.expm1(steps.astype("float32") * (math.log(beta) if beta else -math.inf))

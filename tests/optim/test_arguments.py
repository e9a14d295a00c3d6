"""What the optimisers take and refuse."""

import inspect
import math

import numpy as np
import pytest

import ipuflow as ipu
from ipuflow.optim import SGD, Adam


@pytest.fixture
def g():
    g = ipu.Graph()
    for name in "vw":
        g.parameter(name, np.ones(3, np.float32))
    return g


def loss_of(g, names="vw"):
    return sum(g.parameters[name].sum() for name in names)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_the_keywords_and_defaults_are_pytorchs(name):
    torch = pytest.importorskip("torch")
    ours, theirs = (
        {keyword.name: (keyword.kind, keyword.default) for keyword in inspect.signature(kind).parameters.values()}
        for kind in (getattr(ipu.optim, name), getattr(torch.optim, name))
    )
    assert ours.pop("parameters") == theirs.pop("params")
    assert ours == theirs


def test_named_parameters_and_named_groups_are_taken(g):
    groups = [{"params": g.parameters.items(), "name": "all", "fused": True}]
    SGD(groups).minimize(loss_of(g), max_norm=math.inf)
    assert str(g).count("update(") == len(["v", "w", "steps"])


def twice_in_one_entry(g):
    optimizer = SGD(g.parameters)
    optimizer.minimize(loss_of(g, "v"))
    optimizer.minimize(loss_of(g, "w"))


def in_two_entries(g, optimizer):
    optimizer.minimize(loss_of(g, "v"))
    with g.entry("other"):
        optimizer.minimize(loss_of(g, "vw"))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda g: SGD([]), "no parameters"),
        (lambda g: SGD(g.parameters, -1), "at least 0.* as lr"),
        (lambda g: SGD(g.parameters, momentum=0.9, nesterov="no"), "True or False as nesterov"),
        (lambda g: SGD([{"params": g.parameters, "rate": 1}]), "not with .*rate"),
        (lambda g: Adam(g.parameters, betas=(0.9, 1)), "below 1"),
        (lambda g: Adam(g.parameters, differentiable=True), "no gradient through its update"),
        (lambda g: Adam(g.parameters).minimize(ipu.ops.all_gather(loss_of(g)).sum()), "replicas=4"),
        (twice_in_one_entry, "the sum of the two"),
        (lambda g: in_two_entries(g, Adam(g.parameters)), "an optimiser of its own"),
    ],
)
def test_a_misuse_is_refused_at_the_users_line(g, misuse, message):
    with pytest.raises(ipu.Error, match=rf"test_arguments.py:\d+: .*{message}"):
        misuse(g)


def test_entry_points_that_train_other_parameters_may_share_an_optimiser_that_needs_no_count(g):
    in_two_entries(g, SGD(g.parameters, momentum=0.9))
    assert str(g).count("name='optimizer 0: momentum of v'") == 1

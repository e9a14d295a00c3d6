"""The passes that improve a traced kernel before its instructions are chosen, in order."""

from ipuflow.kernels.ir import SsaBuilder
from ipuflow.kernels.middle import accumulators, addresses, forwarding, ordering, picks, strides, tidy, totals
from ipuflow.kernels.tactics import Tactics


def improve(b: SsaBuilder, is_users: bool, tactics: Tactics, may_use_accumulators: bool) -> None:
    tidy.simplify_tests(b)
    tidy.sweep(b)
    tidy.hoist(b)
    if is_users:
        picks.simplify_picks(b)
        totals.mask_terms(b)
        forwarding.forward_loads(b, tactics)
        forwarding.shift_lanes(b, tactics)
        tidy.sweep(b)
        if may_use_accumulators:
            accumulators.use_accumulators(b, tactics)
        b.forget_expressions()
        strides.reduce_strides(b)
    addresses.split_addresses(b, is_users)
    tidy.sweep(b)
    tidy.hoist(b)
    ordering.order_nodes(b)

"""Every kind of node, as a `Primitive` record. A record in any of these modules is in the table."""

from types import MappingProxyType

from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives import (
    collectives,
    composites,
    control,
    creation,
    elementwise,
    functions,
    host,
    indexing,
    integers,
    library,
    packed,
    products,
    reductions,
    sorting,
    tiles,
    views,
    windows,
)

PRIMITIVES = MappingProxyType(
    {
        record.name: record
        for module in (
            collectives,
            composites,
            control,
            creation,
            elementwise,
            functions,
            host,
            indexing,
            integers,
            library,
            packed,
            products,
            reductions,
            sorting,
            tiles,
            views,
            windows,
        )
        for record in vars(module).values()
        if isinstance(record, Primitive)
    }
)

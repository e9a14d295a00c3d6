"""The errors that a program may want to tell apart. Each is an `Error`, as is every other that ipuflow raises."""

from ipuflow.base.errors import Error
from ipuflow.cache.problems import CacheError, StageError
from ipuflow.compiler.memory.out_of_memory import DoesNotFitError
from ipuflow.driver.card import CardError
from ipuflow.driver.faults import ChipError
from ipuflow.driver.operation_errors import OperationError
from ipuflow.formats.messages import FormatError
from ipuflow.importers.common.refusals import ModelError
from ipuflow.ir.errors import GraphError
from ipuflow.kernels.errors import KernelError
from ipuflow.target.dtypes import DataError

__all__ = [
    "CacheError",
    "CardError",
    "ChipError",
    "DataError",
    "DoesNotFitError",
    "Error",
    "FormatError",
    "GraphError",
    "KernelError",
    "ModelError",
    "OperationError",
    "StageError",
]

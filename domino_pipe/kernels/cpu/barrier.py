"""A barrier for the compiler alone, for loops that need nearly every register."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic
def barrier(_: Any) -> Any:
    """No load moves across it. LLVM would start a loop's loads early, and spill its sums to make room for them."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
        return context.get_dummy_value()

    return types.void(), generate

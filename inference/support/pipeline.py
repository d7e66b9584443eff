"""numba's compiler, less the work that kernels do not need. Users' own numba code never sees it.

numba optimises every function and makes machine code of it, and does both again in each caller.
Here a subkernel stays LLVM IR, so each kernel is optimised and assembled once, as a whole. A
function that makes no array counts no references, and an operator is typed once for given operands.

This module and ``kernel_cache`` hold all that is used of numba's internals.
"""

import copy
import gc
from collections.abc import Iterator
from functools import cache
from types import BuiltinFunctionType, CodeType
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from numba.core import ir, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import LoweringPass, register_pass
from numba.core.typed_passes import AnnotateTypes
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import models, register_model

# numba writes these in Python, and compiles them for each signature that kernels use.
_HELPERS = (min, max, np.empty, np.zeros, np.ones, np.full)
# Expressions that make no array, given operands that are arrays or tuples.
_BORROWING = {"build_tuple", "exhaust_iter", "getiter", "iternext", "pair_first", "null"}


class KernelCompiler(CompilerBase):  # type: ignore[misc]
    """The pipeline of a function that Python calls."""

    called_from_python = True

    def compile_extra(self, function: Any) -> Any:
        """Compile with the garbage collector paused: it would scan the growing IR over and over."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        """Return numba's passes, with ours before the lowering."""
        state = self.state
        # Not an option of the decorator, as numba compiles np.empty and the like anew for each set.
        state.flags.no_cpython_wrapper = not self.called_from_python
        state.typingctx = _typing_view(state.typingctx)
        state.targetctx = state.targetctx.subtarget(typing_context=state.typingctx)
        passes = DefaultPassBuilder.define_nopython_pipeline(state)
        if not any(isinstance(item, CodeType) for item in state.func_id.code.co_consts):
            # There is no closure to inline, and the search for one is slow.
            passes.passes = [item for item in passes.passes if item[0] is not InlineClosureLikes]
        passes.add_pass_after(_PrepareLowering, AnnotateTypes)
        passes.finalize()
        return [passes]


class SubkernelCompiler(KernelCompiler):
    """The pipeline of a function that only kernels call."""

    called_from_python = False


class _Builtin(types.Function):  # type: ignore[misc]
    """A function that remembers its signatures, since a search tries dozens of templates."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if (call := (*args, *dict(kws).items())) not in self._signatures:
            self._signatures[call] = super().get_call_type(context, args, kws)
        return self._signatures[call]


register_model(_Builtin)(models.OpaqueModel)
_builtin = cache(_Builtin)


@cache
def _typing_view(context: Any) -> Any:
    """A view of numba's typing context, in which operators and ``_HELPERS`` are ``_Builtin``."""

    def resolve_value_type(value: Any) -> Any:
        kind = context.resolve_value_type(value)  # asked anew, as an import may add templates
        if any(value is helper for helper in _HELPERS):
            return _builtin(tuple(map(_as_subkernel, kind.templates)))
        is_operator = isinstance(value, BuiltinFunctionType) and value.__module__ == "_operator"
        return _builtin(kind.templates) if is_operator else kind

    view = copy.copy(context)
    view.resolve_value_type = resolve_value_type
    return view


@cache
def _as_subkernel(template: Any) -> Any:
    """A copy of an ``@overload`` that is compiled by our pipeline, and kept apart from numba's."""
    options = {"pipeline_class": SubkernelCompiler, "no_cfunc_wrapper": True}
    options |= getattr(template, "_jit_options", {})
    own = {"_jit_options": options, "_impl_cache": {}, "_compiled_overloads": {}}
    return type(template.__name__, (template,), own)


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A kernel's code, with that of all it calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        if module.name == "wrapper":  # the entry from Python, which has no loops
            return
        for function in module.functions:
            if not function.is_declaration:
                # Without this round before the module's, some loops come out up to 45% slower.
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _SubkernelLibrary(_KernelLibrary):
    """A subkernel's IR, for kernels to link. No machine code is made of it."""

    def _optimize_final_module(self) -> None:
        """Left to the kernel."""

    def _finalize_final_module(self) -> None:
        # The engine gets only the variables in which numba will store the functions' environments.
        self._finalized = True
        variables = self._get_module_for_linking().global_variables
        environments = (str(item) for item in variables if item.linkage == llvm.Linkage.common)
        self._final_module = llvm.parse_assembly("\n".join(environments))
        super()._finalize_final_module()


@register_pass(mutates_CFG=False, analysis_only=True)
class _PrepareLowering(LoweringPass):  # type: ignore[misc]
    _name = "klcontrol_prepare_lowering"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        library = _SubkernelLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        if _only_borrows(state):
            state.targetctx = state.targetctx.subtarget(enable_nrt=False)
        return False


def _only_borrows(state: Any) -> bool:
    """Whether each array in a function is an argument or a view of one, and none is returned.

    The caller keeps those alive, so their references need no counting.
    """

    def is_counted(kind: Any) -> bool:
        return bool(state.targetctx.data_model_manager[kind].contains_nrt_meminfo())

    def holds_array(variable: Any) -> bool:
        return variable is not None and is_counted(state.typemap[variable.name])

    def borrows(statement: Any) -> bool:
        if isinstance(statement, ir.DynamicRaise | ir.DynamicTryRaise):  # allocates the error
            return False
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):  # an array may be copied first
            return not any(holds_array(v) for v in statement.list_vars() if v != statement.target)
        if not isinstance(statement, ir.Assign) or not holds_array(statement.target):
            return True
        if not isinstance(value := statement.value, ir.Expr):
            return True
        if value.op == "getattr":
            return isinstance(state.typemap[value.value.name], types.BaseTuple)
        if value.op in ("getitem", "static_getitem"):  # an array as the index makes a copy
            return not holds_array(value.index if value.op == "getitem" else value.index_var)
        if value.op == "call":
            return isinstance(state.typemap[value.func.name], types.NamedTupleClass)
        return value.op in _BORROWING

    return (
        not is_counted(state.return_type)
        and all(isinstance(kind, types.Array) for kind in _leaves(state.args) if is_counted(kind))
        and all(borrows(line) for block in state.func_ir.blocks.values() for line in block.body)
    )


def _leaves(kinds: Any) -> Iterator[Any]:
    for kind in kinds:
        yield from _leaves(kind) if isinstance(kind, types.BaseTuple) else [kind]

"""Turns LLVM IR into object code, and loads that into the process."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from thalweg._devices import disk_cache
from thalweg._devices.cpu.target import Target

# The emitter has vectorised, tiled and unrolled already, so only clean-up is worth running.
_PASSES = (
    "sroa",
    "instruction_combine",
    "simplify_cfg",
    "new_gvn",
    "loop_rotate",
    "simplify_cfg",
)
_LIBRARIES_PER_LINKER = 64
_lock = threading.Lock()
_library_numbers = itertools.count()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@cache
def _machine(target: Target, optimise: bool = True) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2 * optimise, reloc="pic", codemodel="small"
    )


def _prepared(source: str, target: Target, optimise: bool = True) -> Any:
    machine = _machine(target, optimise)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES if optimise else _PASSES[:1]:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
    # llvmlite's own `close` finds another class's method first, and so frees nothing.
    llvm.NewPassManager._dispose(passes)
    passes.detach()
    return module


def assembly(source: str, target: Target) -> str:
    with _lock:
        return str(_machine(target).emit_assembly(_prepared(source, target)))


def compiled(source: str, target: Target, optimise: bool = True) -> bytes:
    with _lock:
        return _machine(target, optimise).emit_object(_prepared(source, target, optimise))


def object_code(source: str, target: Target, optimise: bool) -> bytes:
    recipe = f"{llvm.llvm_version_info} {optimise and _PASSES} {target}\n{source}"
    return disk_cache.kernel_code(recipe, lambda: compiled(source, target, optimise))


@lru_cache(maxsize=2)
def _linker(target: Target, generation: int) -> Any:
    """A linker keeps 9 KB for each library that it has had, until it and all of those are gone."""
    return llvm.create_lljit_compiler(_machine(target), use_jit_link=True, suppress_errors=True)


def load(
    source: str,
    target: Target,
    names: Sequence[str],
    imports: Mapping[str, int] | None = None,
    *,
    optimise: bool = True,
) -> Any:
    """A table of the addresses of `names`. The code is unloaded when the table is dropped.

    A symbol that the process lacks raises an error here, rather than when the code runs.
    """
    builder = llvm.JITLibraryBuilder().add_object_img(object_code(source, target, optimise))
    builder.add_current_process()
    for name, address in (imports or {}).items():
        builder.import_symbol(name, address)
    for name in names:
        builder.export_symbol(name)
    with _lock:
        number = next(_library_numbers)
        return builder.link(_linker(target, number // _LIBRARIES_PER_LINKER), f"library{number}")

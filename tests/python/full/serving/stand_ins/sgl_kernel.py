"""SGLang imports its kernels even where it runs none. Any name imports, and fails when called."""

import importlib.machinery
import sys

__path__ = []


def _missing(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def kernel(*arguments, **keywords):
        raise NotImplementedError(f"sgl_kernel's {name} is not installed")

    return kernel


class _Submodules:
    def find_spec(self, name, path, target=None):
        # SGLang has types of its own to use without that one.
        if name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = _missing


__getattr__ = _missing
sys.meta_path.append(_Submodules())

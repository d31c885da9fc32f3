"""The contents of the WebAssembly interpreter: the standard library, and an entry point.

The sandbox has no files to import from later, so every module is imported during the build.
"""

import contextlib
import importlib
import pkgutil
import sys
import warnings

import wit_world

# These do something when imported, or are tools for a person at a terminal.
LEFT_OUT = {
    *("antigravity", "this", "idlelib", "tkinter", "turtle", "turtledemo", "test", "ensurepip"),
    *("venv", "pydoc_data", "_pyrepl", "__main__", "__phello__", "__hello__"),
}


def import_whole(name):
    if LEFT_OUT.isdisjoint(name.split(".")):
        with contextlib.suppress(Exception):
            module = importlib.import_module(name)
            for part in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
                import_whole(part.name)


with warnings.catch_warnings(action="ignore"):
    for each in sorted(sys.stdlib_module_names):
        import_whole(each)

harness_names = {}


class WitWorld(wit_world.WitWorld):
    def boot(self, harness):
        exec(compile(harness, "harness", "exec"), harness_names)

    def answer(self, request):
        return harness_names["answer"](request)

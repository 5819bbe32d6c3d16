"""Unix-style stages that tell what a surface is made of."""

__version__ = "0.7.1"


def __getattr__(name: str) -> object:
    """Import `matcli.load` on first use, since `matcli --help` must load nothing heavy."""
    if name != "load":
        raise AttributeError(f"module 'matcli' has no attribute '{name}'")
    from importlib import import_module

    return import_module("matcli.loading").load

"""Train latent-action dialogue policies and trade task success against language quality."""

import lazy_loader

# The names are those of `__init__.pyi`. Each is imported when first used, so `tcup --help` stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

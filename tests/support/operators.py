"""Records the operators that torch runs, which on a GPU are kernels to launch."""

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_WAITS = ("_local_scalar_dense", "nonzero", "_unique", "masked_select")


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        """Each has a name and the shapes of its results."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            shapes = [each.shape for each in tree_leaves(result) if isinstance(each, Tensor)]
            self.calls.append((operator.__name__, shapes))
        return result

    @property
    def waits(self):
        """How many would make the host wait for a GPU."""
        return sum(name.startswith(_WAITS) for name, _ in self.calls)

"""Plain float topologies: the program spaces that `quantize` starts from."""

from tritlab.nets.normalize import Normalize
from tritlab.nets.stacks import alexnet, cnn, mlp, vgg

__all__ = ["Normalize", "alexnet", "cnn", "mlp", "vgg"]

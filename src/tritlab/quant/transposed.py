"""A linear layer whose weight is stored as (inputs, outputs), as in GPT-2."""

from torch import Tensor, nn
from torch.nn import functional


class TransposedLinear(nn.Linear):
    """Takes the place of transformers' `Conv1D`. The weight keeps its shape, and so states keep theirs."""

    groups = 1

    @staticmethod
    def stands_for(module: nn.Module) -> bool:
        kind = type(module)
        return (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")

    @classmethod
    def take_over(cls, module: nn.Module) -> None:
        module.__class__ = cls
        vars(module).update(zip(("in_features", "out_features"), module.get_parameter("weight").shape, strict=True))

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight.T, self.bias)

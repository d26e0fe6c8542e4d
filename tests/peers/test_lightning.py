import pytest
import torch
from torch import nn
from torch.optim.swa_utils import get_ema_avg_fn
from torch.utils.data import DataLoader, TensorDataset

import tritlab
from support.models import everywhere, small_cnn

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error::UserWarning:tritlab")]


@pytest.fixture
def lightning():
    import lightning

    return lightning


@pytest.fixture
def x():
    return torch.randn(16, 1, 8, 8)


def fit(lightning, task, x, folder, steps, checkpoint=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_steps=steps, default_root_dir=folder, **quiet, **options)
    trainer.fit(task, DataLoader(TensorDataset(x, torch.arange(len(x)) % 3), len(x)), ckpt_path=checkpoint)
    return trainer


def task_of(lightning, x, is_late=False, **options):
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.net = tritlab.quantize(small_cnn(), x, **options)

        def training_step(self, batch):
            return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.01)
            if not is_late:
                tritlab.attach(self.net, optimizer, steps=10)
            return optimizer

        def on_train_start(self):
            if is_late:
                tritlab.attach(self.net, self.optimizers(), steps=10)

    return Task()


@pytest.mark.parametrize(
    ("method", "precision", "is_late"),
    [("ana", "32-true", False), ("gxnor", "bf16-mixed", True), (tritlab.methods.PACT(penalty=0.01), "32-true", True)],
)
def test_a_run_resumes_to_the_same_bits_and_compiles(lightning, x, tmp_path, method, precision, is_late):
    whole, first, second = (task_of(lightning, x, is_late, method=method) for _ in range(3))
    fit(lightning, whole, x, tmp_path / "whole", 10, precision=precision)
    saved = fit(lightning, first, x, tmp_path, 4, precision=precision).checkpoint_callback.best_model_path
    fit(lightning, second, x, tmp_path, 10, saved, precision=precision)
    assert whole.net[5].weight_quantizer.progress == 1
    torch.testing.assert_close(second.state_dict(), whole.state_dict(), rtol=0, atol=0)
    everywhere(second.net, x)


@pytest.mark.parametrize("options", [{}, {"avg_fn": get_ema_avg_fn(0.9)}], ids=["mean", "moving"])
def test_weight_averaging_keeps_the_levels(lightning, x, tmp_path, options):
    task = task_of(lightning, x, method="ana", weights="int3")
    fit(lightning, task, x, tmp_path, 10, callbacks=[lightning.pytorch.callbacks.WeightAveraging(**options)])
    assert task.net[5].weight_quantizer.grid == (-3, 3, 1)
    everywhere(task.net, x)


def test_fabric_wraps_the_model_and_the_optimizer(lightning, x):
    fabric, model = lightning.Fabric(accelerator="cpu", precision="bf16-mixed"), tritlab.quantize(small_cnn(), x)
    wrapped, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters()))
    handle = tritlab.attach(wrapped, optimizer, steps=2)
    fabric.backward(wrapped(x).square().mean())
    optimizer.step()
    assert handle.progress == 0.5
    assert (tritlab.compile(wrapped, x).run(x.numpy()) == everywhere(model, x)).all()

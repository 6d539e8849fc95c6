"""Whole architectures take the same training steps compiled as they do eagerly."""

import numpy as np
import pytest
from models import bert, gpt2, lenet, llama, lstm, resnet, unet, vae, vit

import shaped as sh
from shaped import nn, optim


def ids(*shape):
    return sh.randint(0, 2, shape)


MODELS = {
    "bert": lambda: (bert.BERT(40, 4, 6, 2), ids(3, 7), ids(3, 7)),
    "gpt2": lambda: (gpt2.GPT2(gpt2.Config(50, 64, 4, 2, 40)), sh.randint(0, 50, (5, 33))),
    "lenet": lambda: (lenet.LeNet(), sh.normal((9, 1, 28, 28))),
    "llama": lambda: (llama.Block(llama.Config(20, 2, 3, 8)), sh.normal((5, 7, 20))),
    "lstm": lambda: (lstm.Tagger(30, 11, 8, 5), sh.randint(0, 30, (3, 6))),
    "resnet": lambda: (resnet.ResNet(4, 10, 1), sh.normal((4, 3, 18, 21))),
    "unet": lambda: (unet.UNet(4, 5), sh.normal((2, 3, 12, 20))),
    "vae": lambda: (vae.VAE(6), sh.uniform((3, 1, 28, 28))),
    "vit": lambda: (vit.ViT(1), sh.normal((2, 3, 32, 32))),
    "gru": lambda: (nn.GRU(5, 7, 2, bidirectional=True), sh.normal((4, 3, 5))),
}


def changes(name, transform):
    """How far two steps move each parameter and buffer."""
    sh.seed(0)
    model, *inputs = MODELS[name]()
    before, optimizer = model.state_dict(), optim.SGD(model.parameters(), lr=0.01, momentum=0.5)

    @transform
    def step(*inputs):
        out = model(*inputs)
        loss = sum((each / 64).sin().sum() for each in (out if isinstance(out, tuple) else [out]))
        optimizer.step(optim.clip_grad_norm(loss.backward(), 5.0))

    step(*inputs)
    step(*inputs)
    return {key: (value - before[key]).numpy() for key, value in model.state_dict().items()}


@pytest.mark.parametrize("name", MODELS)
def test_two_steps(name):
    compiled, eager = changes(name, sh.jit), changes(name, lambda f: f)
    assert max(np.abs(each).max() for each in eager.values()) > 1e-4
    for key, wanted in eager.items():
        np.testing.assert_allclose(compiled[key], wanted, 0, 2e-3 * np.abs(wanted).max() + 5e-7, err_msg=key)

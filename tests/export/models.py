"""The example models, small, each with a maker of its inputs at three sizes."""

from models import bert, gpt2, lenet, llama, lstm, mlp, resnet, unet, vae, vit

import shaped as sh


def ids(count, *shape):
    return sh.randint(0, count, shape)


# The first is the example, and all pass a batch and a length to the makers.
SIZES = [(3, 5), (1, 1), (4, 9)]
MODELS = {
    "bert": (lambda: bert.BERT(40, 4, 6, 1), lambda b, t: (ids(40, b, t), ids(2, b, t))),
    "gpt2": (lambda: gpt2.GPT2(gpt2.Config(50, 64, 4, 1, 40)), lambda b, t: (ids(50, b, t),)),
    "lenet": (lenet.LeNet, lambda b, t: (sh.normal((b, 1, 28, 28)),)),
    "llama": (lambda: llama.Block(llama.Config(20, 2, 3, 8)), lambda b, t: (sh.normal((b, t, 20)),)),
    # Its Python loop fixes the length.
    "lstm": (lambda: lstm.Tagger(30, 11, 8, 5), lambda b, t: (ids(30, b, 5),)),
    "mlp": (lambda: mlp.MLP(16), lambda b, t: (sh.normal((b, 28, 28)),)),
    "resnet": (lambda: resnet.ResNet(4, 10, 1), lambda b, t: (sh.normal((b, 3, 40 + t, 70 - t)),)),
    "unet": (lambda: unet.UNet(4, 5), lambda b, t: (sh.normal((b, 3, 8 + 4 * t, 8 + 4 * b)),)),
    "vae": (lambda: vae.VAE(6), lambda b, t: (sh.uniform((b, 1, 28, 28)),)),
    "vit": (lambda: vit.ViT(1), lambda b, t: (sh.normal((b, 3, 32, 32)),)),
}

"""The pretrained examples agree with their reference implementations."""

import gpt2_generate
import numpy as np
import pytest
import resnet_classify
import sentence_embeddings
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

import shaped as sh
from benchmarks import references


def assert_agrees(ours, theirs):
    wanted = theirs.detach().numpy()
    assert ours.shape == wanted.shape
    assert np.abs(ours.numpy() - wanted).max() <= 1e-4 * np.abs(wanted).max()


@pytest.fixture(scope="module")
def gpt2():
    theirs = transformers.AutoModelForCausalLM.from_pretrained(gpt2_generate.MODEL).eval()
    prompt = gpt2_generate.load_tokenizer().encode("In 1815, the city of Vienna").ids
    return gpt2_generate.load(capacity=32), theirs, prompt


def test_gpt2_logits_through_the_cache(gpt2, mode):
    model, theirs, prompt = gpt2
    wanted = theirs(torch.tensor([prompt])).logits[0]
    logits = mode(lambda tokens, end: model.logits(model(tokens, end)))
    tokens = sh.tensor(prompt)
    assert_agrees(model.logits(model(tokens[:4], 4)), wanted[:4])
    for at in range(4, len(prompt)):
        assert_agrees(logits(tokens[at : at + 1], at + 1), wanted[at : at + 1])


def test_gpt2_greedy_tokens_under_jit(gpt2):
    model, theirs, prompt = gpt2
    wanted = theirs.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[
        0, len(prompt) :
    ].tolist()
    for _ in range(2):  # what the first text left in the cache must not matter
        assert list(gpt2_generate.generate(model, prompt, 20)) == wanted
        list(gpt2_generate.generate(model, [13], 3))
    # One form for the first length, and one for all others.
    assert len(gpt2_generate.read_token.explain().partition("Compiled for:\n")[2].splitlines()) == 2
    with pytest.raises(ValueError, match="holds 32"):
        list(gpt2_generate.generate(model, prompt, 32))


def test_sentence_embeddings(mode):
    sentences = [*sentence_embeddings.EXAMPLES, "", "Größe? 日本語"]
    batch = transformers.AutoTokenizer.from_pretrained(sentence_embeddings.MODEL)(
        sentences, padding=True, return_tensors="pt"
    )
    hidden = (
        transformers.AutoModel.from_pretrained(sentence_embeddings.MODEL).eval()(**batch).last_hidden_state
    )
    mask = batch["attention_mask"][:, :, None]
    wanted = torch.nn.functional.normalize((hidden * mask).sum(1) / mask.sum(1))
    model = sentence_embeddings.load()
    found = mode(lambda *inputs: model(*inputs))(
        *sentence_embeddings.tokenize(sentence_embeddings.load_tokenizer(), sentences)
    )
    assert_agrees(found, wanted)
    assert (found[0] @ found[1]).item() > (found[0] @ found[2]).item() + 0.2


def test_resnet(mode):
    photos = [Image.fromarray(load_sample_image(name)) for name in ("flower.jpg", "china.jpg")]
    images = sh.stack([resnet_classify.prepare(each) for each in photos])
    model = resnet_classify.load()
    logits = mode(lambda images: model(images))(images)
    assert_agrees(logits, references.resnet()(torch.from_dlpack(images)))
    names = resnet_classify.load_class_names()
    assert {"palace", "monastery"} <= {names[number] for number in logits[1].topk(5)[1].tolist()}


def test_sixteen_bit_greys_are_scaled():
    wide, narrow = Image.new("I;16", (9, 9), 100 * 256), Image.new("L", (9, 9), 100)
    assert resnet_classify.prepare(wide).tolist() == resnet_classify.prepare(narrow).tolist()


@pytest.mark.parametrize("kind", ["L", "P", "RGBA", "CMYK"])
def test_any_kind_of_image_is_prepared(kind):
    wanted = resnet_classify.prepare(Image.new("RGB", (300, 300), "white"))
    assert (
        resnet_classify.prepare(Image.new("RGB", (5, 900), "white").convert(kind)).tolist() == wanted.tolist()
    )

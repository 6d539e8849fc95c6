"""The chat, LoRA and Whisper examples agree with transformers."""

import wave

import chat
import lora_finetune
import numpy as np
import pytest
import smollm
import torch
import transformers
import whisper_transcribe as whisper

import shaped as sh

QUESTIONS = ["What is the capital of France?", "And of Italy?"]


def test_a_conversation_is_that_of_transformers():
    """The first three layers show as much as all thirty."""
    model = smollm.load()
    del model.layers[3:]
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        smollm.MODEL, dtype=torch.float32, num_hidden_layers=3
    )
    template, tokenizer = transformers.AutoTokenizer.from_pretrained(smollm.MODEL), smollm.load_tokenizer()
    conversation, messages = chat.Conversation(model, 96), []
    replies = []
    for question in QUESTIONS:
        prompt = tokenizer.encode(chat.turn(question, not messages)).ids
        reply = list(conversation.reply(prompt, 5, 0, 1))
        messages.append({"role": "user", "content": question})
        read = template.encode(
            template.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        )
        for earlier in replies:
            read[read.index(0) : read.index(0) + 1] = earlier
        assert conversation.tokens == read + reply
        with torch.no_grad():
            likeliest = theirs(torch.tensor([conversation.tokens])).logits[0, len(read) - 1 :].argmax(-1)
        assert len(reply) == 5 and likeliest.tolist()[:-1] == reply
        messages.append({"role": "assistant", "content": "<|endoftext|>"})
        replies.append(reply)
    with pytest.raises(ValueError, match="longer than its 96 tokens"):
        list(conversation.reply([5] * 96, 1, 0, 1))


def test_top_p_keeps_the_fewest_tokens_that_reach_it():
    sh.seed(0)
    logits = sh.tensor([0.15, 0.5, 0.05, 0.3]).log()
    for top_p, kept in ((0.01, {1}), (0.7, {1, 3}), (0.9, {0, 1, 3})):
        assert {chat.sample(logits, 1.0, top_p) for _ in range(100)} == kept


@pytest.mark.parametrize("bits", [16, 4])
def test_adapters_train_and_are_saved(bits, tmp_path):
    sh.seed(0)
    model, tokens = smollm.load(bits), sh.tensor(smollm.load_tokenizer().encode(" ".join(QUESTIONS)).ids)
    assert lora_finetune.loss_of(model, tokens[None]) < 4.5
    del model.layers[2:]
    plain = [(block.self_attn.q_proj, block.self_attn.v_proj) for block in model.layers]
    before = lora_finetune.loss_of(model, tokens[None]).item()
    lora_finetune.add_adapters(model, 4)
    losses = list(lora_finetune.train(model, tokens, 4, 1, len(tokens), 0.01))
    assert losses[0] == pytest.approx(before, rel=0.01) and losses[-1] < 0.95 * before
    trained = lora_finetune.loss_of(model, tokens[None]).item()
    lora_finetune.save_adapters(model, tmp_path / "adapters")
    for block, layers in zip(model.layers, plain, strict=True):
        block.self_attn.q_proj, block.self_attn.v_proj = layers
    lora_finetune.load_adapters(model, tmp_path / "adapters")
    assert lora_finetune.loss_of(model, tokens[None]).item() == trained


def chirp(rate):
    time = np.arange(2 * rate) / rate
    return 0.5 * np.sin(2 * np.pi * (200 + 300 * time) * time) * np.sin(np.pi * time / 2)


def test_whisper_logits_from_samples():
    samples, words, model = chirp(16_000).astype(np.float32), whisper.Vocabulary(), whisper.load()
    features = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt")
    mel = whisper.spectrogram(sh.tensor(samples))
    np.testing.assert_allclose(mel.numpy(), features.input_features[0], atol=2e-3)
    made = [token for token, _ in zip(whisper.transcribe(model, words, mel, "en"), range(4), strict=False)]
    tokens = [words.start, words.languages["en"], *words.task, *made]
    with torch.no_grad():
        theirs = transformers.WhisperForConditionalGeneration.from_pretrained(whisper.MODEL)
        wanted = theirs(torch.tensor(mel.numpy())[None], decoder_input_ids=torch.tensor([tokens])).logits[0]
    found = model.decoder(sh.tensor(tokens), sh.arange(len(tokens)))
    np.testing.assert_allclose(found.numpy(), wanted, atol=5e-3)
    wanted[:, words.never], wanted[3, words.never_first] = -np.inf, -np.inf
    assert made and wanted[3:-1].argmax(-1).tolist() == made


@pytest.mark.parametrize(("rate", "width", "channels"), [(16_000, 2, 1), (44_100, 3, 2), (8000, 1, 1)])
def test_any_pcm_file_is_read(rate, width, channels, tmp_path):
    numbers = np.rint(chirp(rate) * 2 ** (8 * width - 1)).astype("<i4") + 128 * (width == 1)
    with wave.open(str(tmp_path / "chirp.wav"), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(numbers.repeat(channels).view(np.uint8).reshape(-1, 4)[:, :width].tobytes())
    np.testing.assert_allclose(whisper.read_wav(tmp_path / "chirp.wav").numpy(), chirp(16_000), atol=0.01)

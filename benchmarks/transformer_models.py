"""Saves small Hugging Face transformers with random weights, and records TensorFlow's results.

It needs TensorFlow 2.15 and transformers 4.44: `python -m benchmarks.transformer_models FOLDER NAME...`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import transformers as hf

LAYERS, WIDTH, HEADS, VOCABULARY = 4, 256, 4, 8000
ENCODER = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "intermediate_size": 1024}

rng = np.random.default_rng(0)


def tokens(batch, length, prefix=""):
    """The first sequence is whole, and each later one has more padding."""
    mask = np.arange(length) < length - 5 * np.arange(batch)[:, None]
    ids = rng.integers(1, VOCABULARY, (batch, length)) * mask
    return {f"{prefix}input_ids": ids.astype(np.int32), f"{prefix}attention_mask": mask.astype(np.int32)}


def noise(name, *shape):
    return {name: rng.standard_normal(shape, np.float32)}


def bert():
    return hf.TFBertModel(hf.BertConfig(vocab_size=VOCABULARY, **ENCODER)), [tokens(1, 128), tokens(3, 37)]


def gpt2():
    config = hf.GPT2Config(vocab_size=VOCABULARY, n_embd=WIDTH, n_layer=LAYERS, n_head=HEADS, use_cache=False)
    return hf.TFGPT2Model(config), [tokens(1, 128), tokens(3, 37)]


def t5():
    config = hf.T5Config(VOCABULARY, WIDTH, WIDTH // HEADS, 1024, LAYERS, num_heads=HEADS, use_cache=False)
    feeds = [tokens(1, 128) | tokens(1, 64, "decoder_"), tokens(3, 37) | tokens(3, 19, "decoder_")]
    return hf.TFT5Model(config), feeds


def vit():
    return hf.TFViTModel(hf.ViTConfig(**ENCODER)), [noise("pixel_values", n, 3, 224, 224) for n in (1, 2)]


def swin():
    config = hf.SwinConfig(embed_dim=WIDTH // 2, depths=[2, 2], num_heads=[4, 8])
    return hf.TFSwinModel(config), [noise("pixel_values", n, 3, 224, 224) for n in (1, 2)]


def segformer():
    model = hf.TFSegformerForSemanticSegmentation(hf.SegformerConfig(depths=[1, 1, 1, 1], num_labels=19))
    return model, [noise("pixel_values", 1, 3, 256, 256), noise("pixel_values", 2, 3, 96, 160)]


def whisper():
    config = hf.WhisperConfig(d_model=WIDTH, encoder_layers=LAYERS, encoder_attention_heads=HEADS, encoder_ffn_dim=1024)
    encoder = hf.models.whisper.modeling_tf_whisper.TFWhisperEncoder(config)
    return encoder, [noise("input_features", n, 80, 3000) for n in (1, 2)]


def save(name, folder):
    """The sizes in which the two samples differ are dynamic. The first sample is the one that is timed."""
    model, samples = globals()[name]()
    model(**samples[0])
    for weight in model.weights:  # Fresh biases are 0 and gains 1, which a converter could drop.
        if np.ptp(weight) == 0:
            weight.assign_add(rng.uniform(0.02, 0.1, weight.shape).astype(np.float32))
    specs = {
        key: tf.TensorSpec([a if a == b else None for a, b in zip(x.shape, samples[1][key].shape)], x.dtype, key)  # noqa: B905
        for key, x in samples[0].items()
    }
    call = tf.function(lambda feeds: {"output": model(**feeds, training=False)[0]}).get_concrete_function(specs)
    module = tf.Module()
    module.weights = list(model.weights)
    tf.saved_model.save(module, folder / "saved_model", signatures=call)
    for number, feeds in enumerate(samples):
        np.savez(folder / f"sample_{number}.npz", output=call(feeds)["output"], **feeds)
    # These two files make the folder a case for the other benchmarks.
    inputs = {key: {"dtype": str(x.dtype), "shapes": [x.shape]} for key, x in samples[0].items()}
    (folder / "case.json").write_text(json.dumps({"model": "saved_model", "inputs": inputs, "outputs": ["output"]}))
    np.savez(folder / "feeds.npz", **{f"0_{k}": x for k, x in enumerate(samples[0].values())})


if __name__ == "__main__":
    tf.keras.utils.set_random_seed(0)
    for name in sys.argv[2:]:
        save(name, Path(sys.argv[1], name))

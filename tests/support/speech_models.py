"""python -m tests.support.speech_models: fetch the voice and the recogniser that tests use."""

import json
import shutil
import tempfile
from pathlib import Path

from tests.support.environment import CACHE

FOLDER = CACHE / "speech"
VOICE = FOLDER / "en_US-ljspeech-medium.onnx"
WHISPER = FOLDER / "whisper-tiny"


def fetch_voice(scratch):
    from huggingface_hub import hf_hub_download

    # The model comes last, so that its presence means that both files are whole.
    for name in (f"{VOICE.name}.json", VOICE.name):
        remote = f"en/en_US/ljspeech/medium/{name}"
        local = hf_hub_download("rhasspy/piper-voices", remote, local_dir=scratch)
        Path(local).rename(FOLDER / name)


def fetch_whisper(scratch):
    from huggingface_hub import hf_hub_download

    ready, source = scratch / "ready", scratch / "source"
    try:
        for name in ("config.json", "model.bin", "tokenizer.json", "vocabulary.txt"):
            hf_hub_download("Systran/faster-whisper-tiny", name, local_dir=ready)
    except OSError:
        print("Systran/faster-whisper-tiny is not available; converting openai/whisper-tiny.")
        for name in ("config", "generation_config", "tokenizer"):
            hf_hub_download("openai/whisper-tiny", f"{name}.json", local_dir=source)
        hf_hub_download("openai/whisper-tiny", "model.safetensors", local_dir=source)
        ready = scratch / "converted"
        ready.mkdir()
        convert_whisper(source, ready)
    ready.rename(WHISPER)


def convert_whisper(source, target):
    """What ct2-transformers-converter does, without its gigabyte of torch and transformers."""
    from ctranslate2.specs import WhisperSpec
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    sizes = json.loads((source / "config.json").read_text())
    spec = WhisperSpec(
        sizes["encoder_layers"],
        sizes["encoder_attention_heads"],
        sizes["decoder_layers"],
        sizes["decoder_attention_heads"],
    )
    set_weights(spec, load_file(source / "model.safetensors"))

    generation = json.loads((source / "generation_config.json").read_text())
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.config.lang_ids = sorted(generation["lang_to_id"].values())
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).get_vocab()
    spec.register_vocabulary(sorted(ids, key=ids.get))

    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    shutil.copy(source / "tokenizer.json", target)


def set_weights(spec, weights):
    import numpy

    def norm(part, name):
        part.gamma, part.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def linear(part, *names):
        """Several names are fused into one layer. Whisper's key projections have no bias."""
        matrices = [weights[f"{name}.weight"] for name in names]
        part.weight = numpy.concatenate(matrices)
        part.bias = numpy.concatenate(
            [
                weights.get(f"{name}.bias", numpy.zeros(len(matrix), matrix.dtype))
                for name, matrix in zip(names, matrices, strict=True)
            ]
        )

    def attention(part, name, groups):
        norm(part.layer_norm, f"{name}_layer_norm")
        for layer, group in zip(part.linear, groups, strict=True):
            linear(layer, *(f"{name}.{projection}_proj" for projection in group.split()))

    for stack, prefix in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        stack.position_encodings.encodings = weights[f"{prefix}.embed_positions.weight"]
        norm(stack.layer_norm, f"{prefix}.layer_norm")
        for index, layer in enumerate(stack.layer):
            name = f"{prefix}.layers.{index}"
            attention(layer.self_attention, f"{name}.self_attn", ["q k v", "out"])
            if stack is spec.decoder:
                attention(layer.attention, f"{name}.encoder_attn", ["q", "k v", "out"])
            norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{name}.fc1")
            linear(layer.ffn.linear_1, f"{name}.fc2")
    linear(spec.encoder.conv1, "model.encoder.conv1")
    linear(spec.encoder.conv2, "model.encoder.conv2")
    spec.decoder.embeddings.weight = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = spec.decoder.embeddings.weight


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    for model, fetch in ((VOICE, fetch_voice), (WHISPER, fetch_whisper)):
        if not model.exists():
            with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
                fetch(Path(scratch))


if __name__ == "__main__":
    main()

"""`capture` and the reader of the `lm` study, against each model's own forward pass."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import relcomp
from relcomp.auditing.hf_models import random_model
from relcomp.extensions.language_model import CITIES, NAMES, VERBS, WORDINGS, Reader
from relcomp.model.task import stream

WORDS = [
    "<pad>",
    "<s>",
    "</s>",
    "[UNK]",
    *sorted(set(" ".join([NAMES, VERBS, CITIES, *sum(WORDINGS, ())]).split())),
]
TEXTS = [
    "Alice [[lives]] in Rome",
    "We know that Bob [[works in]] Paris .",
    "Carol [[sleeps]]",
    "So [[Tom]] is",
]
SPAN_ENDS = [2, 6, 2, 2]  # counting the start token as 0
SMALL = {"vocab_size": len(WORDS), "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
SMALL |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.3}
LLAMA = {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 64}
ARCHITECTURES = {
    "gpt2": {"n_positions": 64},
    "gpt_neo": {
        "attention_types": [[["global", "local", "global"], 1]],
        "window_size": 3,
        "max_position_embeddings": 64,
    },
    "gpt_neox": {"intermediate_size": 16},
    "gptj": {"rotary_dim": 4},
    "gpt_bigcode": {},
    "opt": {"ffn_dim": 16, "word_embed_proj_dim": 8},  # projects before its logits
    "bloom": {},
    "falcon": {},  # its own class of linear layer
    "mpt": {},
    "llama": LLAMA,
    "mistral": LLAMA | {"sliding_window": 3},
    "mixtral": LLAMA | {"num_local_experts": 4},
    "qwen3": LLAMA,
    "phi": LLAMA,
    "olmo2": LLAMA,
    "gemma2": LLAMA | {"final_logit_softcapping": 0.5},
    "gemma3_text": LLAMA,
    "cohere": LLAMA | {"logit_scale": 0.1},
    "granite": LLAMA | {"logits_scaling": 4.0},
    "bert": {"intermediate_size": 16, "is_decoder": True},  # a whole layer before its logits
    "mamba": {"state_size": 4},  # no attention
}


def save_model(folder, kind, **settings):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import AutoConfig, PreTrainedTokenizerFast

    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", unk_token="[UNK]")
    model = random_model(AutoConfig.for_model(kind, **SMALL | settings), seed=7)
    tokenizer.save_pretrained(folder), model.save_pretrained(folder)
    return model, tokenizer


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt")
    save_model(folder, "gpt2", n_positions=12)
    return folder


def layers(folder):
    return {str(path.relative_to(folder)): np.load(path).tolist() for path in sorted(folder.rglob("*.npy"))}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_each_architecture_against_its_own_forward_pass(kind, tmp_path):
    model, tokenizer = save_model(tmp_path / "model", kind, **ARCHITECTURES[kind])
    relcomp.capture({"text": TEXTS}, tmp_path / "model", tmp_path / "out", layers=[0, 1])
    first = 0 if kind == "mamba" else 1  # the others' hidden states start with the embedding
    for row, (text, end) in enumerate(zip(TEXTS, SPAN_ENDS, strict=True)):
        whole = tokenizer(text.replace("[[", "").replace("]]", ""), return_tensors="pt").input_ids
        theirs = model(whole, output_hidden_states=True).hidden_states
        for layer in (0, 1):
            ours = torch.from_numpy(np.load(tmp_path / f"out/layer-{layer}.npy")[row])
            assert_close(ours, theirs[first + layer][0, end], atol=1e-4, rtol=1e-4)
    if kind == "mamba":
        with pytest.raises(ValueError, match="no attention projections"):
            Reader(model, tokenizer, rank=2)
        return

    reader = Reader(model, tokenizer, rank=2)
    stories = reader.english.draw(3, stream("test"))
    tokens, positions = reader.english.write(stories, 0)
    theirs = model(tokens, output_hidden_states=True)
    logits = reader.logits(tokens)
    assert_close(logits, theirs.logits[:, -1, reader.english.words["city"]], atol=1e-4, rtol=1e-4)
    ours = reader.streams(tokens, stories, [1], positions["city"])[1]
    assert_close(ours, theirs.hidden_states[1][:, positions["city"]], atol=1e-4, rtol=1e-4)
    logits.square().sum().backward()
    assert all(up.grad.any() for up in list(reader.adapter)[1::2])


def test_the_command_writes_what_the_audit_reads(gpt, tmp_path, main):
    from relcomp.auditing.labels import read_labels
    from relcomp.auditing.layers import open_capture

    table = tmp_path / "texts.csv"
    table.write_text(
        "My texts\n\nwho;Text\n" + "\n\n".join(f"{i};{text}" for i, text in enumerate(TEXTS)) + "\n;\n"
    )
    status, out, errors = main(
        "capture", table, "--hf-model", gpt, "--out", tmp_path / "out", "--random", "--json"
    )
    assert status == 0 and "random copy 100%" in errors
    assert json.loads(out) == json.loads((tmp_path / "out/capture.json").read_text())
    assert open_capture(tmp_path / "out").layers == [0, 1, 2]
    assert read_labels(tmp_path / "out/labels.csv", ["who"], 4)[0].who.tolist() == list("0123")
    relcomp.capture({"text": TEXTS}, gpt, tmp_path / "plain", random=True)
    assert layers(tmp_path / "out") == layers(tmp_path / "plain")


def test_the_control_follows_its_seed_alone(gpt, tmp_path):
    state = torch.get_rng_state()
    with torch.inference_mode():
        for seed in (0, 7):
            relcomp.capture({"text": TEXTS}, gpt, tmp_path / str(seed), layers=[2], random=True, seed=seed)
    other, same = layers(tmp_path / "0"), layers(tmp_path / "7")  # the model was itself drawn from seed 7
    assert (
        other["random/layer-2.npy"]
        != other["layer-2.npy"]
        == same["layer-2.npy"]
        == same["random/layer-2.npy"]
    )
    assert torch.get_rng_state().equal(state)


def test_a_parquet_folder_keeps_its_order_and_bfloat16_stays_close(gpt, tmp_path):
    (tmp_path / "parts").mkdir()
    pd.DataFrame({"prompt": TEXTS[:1], "label": [" a"]}).to_parquet(tmp_path / "parts/2.parquet")
    pd.DataFrame({"prompt": TEXTS[1:], "label": list("abc")}).to_parquet(tmp_path / "parts/10.parquet")
    relcomp.capture(
        tmp_path / "parts", gpt, tmp_path / "half", text="prompt", position="last", dtype="bfloat16"
    )
    relcomp.capture({"text": [t.replace("[[", "").replace("]]", "") for t in TEXTS]}, gpt, tmp_path / "full")
    half, full = (np.load(tmp_path / name / "layer-0.npy") for name in ("half", "full"))
    assert 0 < np.linalg.norm(half - full) < 0.05 * np.linalg.norm(full)
    assert pd.read_parquet(tmp_path / "half/labels.parquet").label.tolist() == [" a", "a", "b", "c"]
    with pytest.raises(ValueError, match="would add to the table"):
        relcomp.capture(tmp_path / "parts", gpt, tmp_path / "parts/out", text="prompt")


@pytest.mark.parametrize(
    ("cause", "table", "flags"),
    [
        ("no column 'text'", "prompt\nAlice", []),
        ("has no rows", "text\n", []),
        ("row 2 has no text", "who,text\na,Alice\nb,", []),
        ("row 2 has 0 spans", "text\n[[Alice]] is\nBob is", []),
        ("row 1 has 21 tokens, and the model reads at most 12", "text\n" + "is " * 20, []),
        ("numbers from 0 to 2", "text\nAlice", ["--layers", "1,3"]),
        ("last or span", "text\nAlice", ["--position", "first"]),
        ("the device abacus", "text\nAlice", ["--device", "abacus"]),
        ("float32 or bfloat16", "text\nAlice", ["--dtype", "int8"]),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_loaded(cause, table, flags, gpt, tmp_path, refused):
    (tmp_path / "texts.csv").write_text(table)
    refused(cause, "capture", tmp_path / "texts.csv", "--hf-model", gpt, "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_capture_replaces_nothing_and_leaves_nothing_when_stopped(gpt, tmp_path, refused):
    def stop(stage, fraction, note):
        if fraction > 0:
            raise KeyboardInterrupt

    (table := tmp_path / "labels.csv").write_text("text\nAlice is")
    refused("is not empty", "capture", table, "--hf-model", gpt, "--out", tmp_path)
    refused("is not a folder", "capture", table, "--hf-model", gpt, "--out", table)
    with pytest.raises(KeyboardInterrupt):
        relcomp.capture(table, gpt, tmp_path / "out", progress=stop)
    assert table.read_text() == "text\nAlice is" and not any((tmp_path / "out").iterdir())


@pytest.mark.parametrize("kind", ["bert", "roberta", "bart", "t5", "vit"])
def test_a_model_that_is_not_causal_is_refused_from_its_settings(kind, tmp_path):
    from transformers import AutoConfig

    AutoConfig.for_model(kind).save_pretrained(tmp_path / "model")
    with pytest.raises(ValueError, match=f"is a {kind} model, not a causal language model"):
        relcomp.capture({"text": TEXTS}, tmp_path / "model", tmp_path / "out")
    with pytest.raises(ValueError, match="not a causal language model"):
        relcomp.reproduce(tmp_path / "run", "lm", hf_model=str(tmp_path / "model"))


def test_a_model_of_several_stacks_is_refused(tmp_path):
    from transformers import AutoConfig

    AutoConfig.for_model("blt").save_pretrained(tmp_path / "model")
    with pytest.raises(ValueError, match="no single num_hidden_layers"):
        relcomp.capture({"text": TEXTS}, tmp_path / "model", tmp_path / "out")


def test_a_model_that_lacks_a_weight_is_refused(tmp_path):
    save_model(tmp_path / "model", "gpt2")
    weights = load_file(path := tmp_path / "model/model.safetensors")
    save_file(
        {name: t.clone() for name, t in weights.items() if "h.1.mlp.c_fc.weight" not in name},
        tmp_path / "cut",
    )
    (tmp_path / "cut").replace(path)
    with pytest.raises(ValueError, match=r"lack the weight transformer\.h\.1\.mlp\.c_fc\.weight"):
        relcomp.capture({"text": TEXTS}, tmp_path / "model", tmp_path / "out")

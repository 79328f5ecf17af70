"""The profile `lm` and the weights of its language model."""

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, PreTrainedTokenizerFast

import relcomp
from relcomp.auditing.hf_models import random_model
from relcomp.extensions.language_model import CITIES, NAMES, VERBS, WORDINGS

CONFIG = {"accuracy_prompts": 32, "tuning": {"steps": 1, "rank": 1}}


def save_model(folder, seed):
    words = sorted(set(" ".join([NAMES, VERBS, CITIES, "[UNK]", *sum(WORDINGS, ())]).split()))
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]").save_pretrained(folder)
    config = GPT2Config(vocab_size=len(words), n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    random_model(config, seed).save_pretrained(folder)


def test_no_stage_is_reused_after_the_weights_changed(tmp_path):
    def stages_done(**changes):
        done = set()
        relcomp.reproduce(
            tmp_path / "run",
            "lm",
            config=CONFIG | changes,
            hf_model=str(tmp_path / "lm"),
            progress=lambda stage, *_: done.add(stage),
        )
        return done

    save_model(tmp_path / "lm", seed=0)
    every_stage = {"tune-0", "examine-pretrained-0", "examine-fine-tuned-0"}
    assert stages_done() == every_stage
    assert stages_done() == set()
    revision = relcomp.open_run(tmp_path / "run").settings["revision"]

    save_model(tmp_path / "lm", seed=1)
    with pytest.raises(ValueError, match="has changed"):
        stages_done(revision=revision)
    assert stages_done() == every_stage

"""The peer's script: tune SmolVLM with transformers and PEFT, and caption the held-out photos.

It runs in an interpreter of its own, and prints the captions and the seconds as JSON:

    python peft_run.py WORK.json THREADS

As a run of ours does, it encodes each photo once, and trains and captions in `dtype`.
With no training photos it only captions.
"""

import json
import math
import random
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_PROMPT = (
    f"<|im_start|>User:<fake_token_around_image><global-img>{'<image>' * 64}"
    "<fake_token_around_image>Write alt text for this photo.<end_of_utterance>\nAssistant:"
)
_END, _PAD, _EPOCHS, _RATE, _TRAINING_BATCH = 49279, 2, 3, 6e-4, 8


def run(work: dict[str, Any]) -> dict[str, Any]:
    import peft
    import torch
    import transformers

    source = {"pretrained_model_name_or_path": work["repository"], "revision": work["revision"]}
    tokenizer = transformers.AutoTokenizer.from_pretrained(**source)
    model = transformers.Idefics3ForConditionalGeneration.from_pretrained(
        **source, torch_dtype=getattr(torch, work["dtype"])
    ).eval()
    inner, prompt = model.model, tokenizer.encode(_PROMPT, add_special_tokens=False)

    @torch.no_grad()
    def encode(photo: str) -> Any:  # larger batches are no faster on a CPU
        image = Image.open(photo).convert("RGB").resize((512, 512), Image.Resampling.LANCZOS)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 127.5 - 1
        return inner.connector(inner.vision_model(pixels.to(model.dtype)).last_hidden_state)

    def tune(rows: list[tuple[Any, list[int]]]) -> None:
        config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=r".*text_model.*_proj")
        tuned = peft.get_peft_model(model, config, autocast_adapter_dtype=False).train()
        weights = [each for each in model.parameters() if each.requires_grad]
        optimizer = torch.optim.AdamW(weights, _RATE, fused=True)
        steps = _EPOCHS * math.ceil(len(rows) / _TRAINING_BATCH)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, steps, pct_start=0.1)
        for epoch in range(_EPOCHS):
            random.Random(epoch).shuffle(rows)
            for first in range(0, len(rows), _TRAINING_BATCH):
                photos, captions = zip(*rows[first : first + _TRAINING_BATCH], strict=True)
                padded = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, captions)], True, _PAD)
                ids = torch.cat([torch.tensor([prompt] * len(photos)), padded[:, :-1]], 1)
                outputs = inner(ids, image_hidden_states=torch.cat(photos), use_cache=False)
                real = outputs.last_hidden_state[:, -padded.shape[1] :][padded != _PAD]
                logits = model.lm_head(real).float()
                torch.nn.functional.cross_entropy(logits, padded[padded != _PAD]).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        tuned.merge_and_unload().eval()

    if work["train"]:
        tune([(encode(p), [*tokenizer.encode(f" {text}"), _END]) for p, text in work["train"]])
    encode(work["photos"][0])  # the first call is slower
    began, captions = time.monotonic(), []
    for first in range(0, len(work["photos"]), work["batch"]):
        photos = [encode(photo) for photo in work["photos"][first : first + work["batch"]]]
        ids = torch.tensor([prompt] * len(photos))
        written = model.generate(
            input_ids=ids,
            image_hidden_states=torch.cat(photos),
            attention_mask=torch.ones_like(ids),
            max_new_tokens=work["max_length"],
            eos_token_id=_END,
            pad_token_id=_PAD,
        )
        captions += tokenizer.batch_decode(written[:, len(prompt) :], skip_special_tokens=True)
    return {"captions": [each.strip() for each in captions], "seconds": time.monotonic() - began}


def main() -> None:
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(int(sys.argv[2]))
    json.dump(run(json.loads(Path(sys.argv[1]).read_text())), sys.stdout)


if __name__ == "__main__":
    main()

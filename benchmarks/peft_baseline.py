"""The pretrained model's baseline: the same weights through transformers and PEFT.

It runs in an interpreter of its own, and prints items per second for each task as JSON:

    python peft_baseline.py WORK_FOLDER THREADS

The folder holds the photos and `work.json`, which both sides follow. Training and generation
start from stored photo tokens, as ours do, and only the caption's positions get logits.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from torch_baseline import best_rate  # isort: skip


def _rates(work: dict[str, Any], photos: list[Path], dtype_name: str) -> dict[str, float]:
    import peft
    import torch
    import transformers

    dtype = getattr(torch, dtype_name)
    model = transformers.Idefics3ForConditionalGeneration.from_pretrained(
        work["repository"], revision=work["revision"], torch_dtype=dtype
    ).eval()
    inner = model.model

    @torch.inference_mode()
    def encode(photos: list[Path]) -> Any:
        for photo in photos:  # larger batches are no faster on a CPU
            image = Image.open(photo).convert("RGB").resize((512, 512), Image.Resampling.LANCZOS)
            pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 127.5 - 1
            tokens = inner.connector(inner.vision_model(pixels.to(dtype)).last_hidden_state)
        return tokens

    rates = {"encode": best_rate(encode, photos)}
    stored, captions = encode(photos[:1]).clone(), torch.tensor(work["captions"])

    def prompts(count: int) -> dict[str, Any]:
        ids = torch.tensor([work["prompt"]] * count)
        return {"input_ids": ids, "image_hidden_states": stored.repeat(count, 1, 1)}

    @torch.inference_mode()
    def generate(rows: range, beams: int) -> None:
        given, length = prompts(len(rows)), work["generated_tokens"]
        model.generate(
            **given,
            attention_mask=torch.ones_like(given["input_ids"]),
            num_beams=beams,
            min_new_tokens=length,
            max_new_tokens=length,
            pad_token_id=2,
        )

    for beams in work["beams"]:
        batch = range(work["generation_batch"])
        rates[f"generate_{beams}"] = best_rate(lambda rows, b=beams: generate(rows, b), batch)

    targets = rf".*text_model.*\.({'|'.join(work['targets'])})"
    config = peft.LoraConfig(r=work["rank"], lora_alpha=work["alpha"], target_modules=targets)
    # PEFT would compute the adapters in float32 under a bfloat16 model, which is slower.
    peft.get_peft_model(model, config, autocast_adapter_dtype=False).train()
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5)

    def train(rows: Any) -> None:
        given = prompts(len(rows))
        given["input_ids"] = torch.cat([given["input_ids"], rows[:, :-1]], 1)
        outputs = inner(**given, use_cache=False).last_hidden_state[:, -rows.shape[1] :]
        logits = model.lm_head(outputs).float().flatten(0, 1)
        torch.nn.functional.cross_entropy(logits, rows.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return rates | {"train": best_rate(train, captions)}


def main() -> None:
    import torch

    folder = Path(sys.argv[1])
    torch.set_num_threads(int(sys.argv[2]))
    work, photos = json.loads((folder / "work.json").read_text()), sorted(folder.glob("*.jpg"))
    json.dump({dtype: _rates(work, photos, dtype) for dtype in work["dtypes"]}, sys.stdout)


if __name__ == "__main__":
    main()

"""Writes `publishers.npz`: what timm and Transformers give for one image. Needs both, and torch."""

from pathlib import Path

import numpy as np
import timm
import torch
import transformers

blocks = np.random.default_rng(0).integers(0, 256, (14, 14, 3), np.uint8)
image = blocks.repeat(4, axis=0).repeat(4, axis=1)
scaled = (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
x = torch.tensor(scaled, dtype=torch.float32).permute(2, 0, 1)[None]
arrays = {"image": image}
with torch.no_grad():
    for name in ("resnet18.a1_in1k", "resnet50.a1_in1k"):
        model = timm.create_model(name, pretrained=True, features_only=True).eval()
        arrays[name] = torch.cat([maps.mean((2, 3)) for maps in model(x)[1:]], 1)[0].numpy()
    tokens = transformers.AutoModel.from_pretrained("facebook/dinov2-small")(x).last_hidden_state[0]
    arrays["dinov2-small"] = torch.cat([tokens[0], tokens[1:].mean(0)]).numpy()
np.savez_compressed(Path(__file__).with_suffix(".npz"), **arrays)

"""Check the models of examples/pretrained.lua against their PyTorch twins, on published weights, and time both.

It needs torch, transformers and timm, and downloads about 140 MB. It fails if an output differs by over 1e-4.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

HERE = Path(__file__).resolve().parent
TOLERANCE, RUNS = 1e-4, 9
SENTENCES = [
    "A quaternion has one real part and three imaginary ones.", "Hello.",
    "The planner chose a hash join, although the index would have been " + "very, " * 20 + "much faster.",
    "Rain is likely on Tuesday, with a light wind from the west.",
] * 4


def bert(name, folder):
    model = AutoModel.from_pretrained(folder, add_pooling_layer=False).eval()
    batch = AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    inputs = {"tokens": batch.input_ids + 1, "lengths": batch.attention_mask.sum(1)}
    return inputs, lambda: model(**batch).last_hidden_state


def resnet(name, folder):
    model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval().to(memory_format=torch.channels_last)
    images = torch.randn(8, 3, 224, 224)
    return {"images": images}, lambda: model(images)


def compare(name, twin, scratch):
    folder = snapshot_download(name, allow_patterns=["model.safetensors", "config.json", "tokenizer*.json"])
    inputs, run = twin(name, folder)
    save_file(inputs, scratch / "inputs")
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        expected = run()
        times.append(1e3 * (time.perf_counter() - start))
    time.sleep(0.25)  # until PyTorch's threads have stopped spinning
    command = [HERE.parent / "scripts" / "run", HERE / "pretrained.lua", twin.__name__, folder, scratch, str(RUNS)]
    ours = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    error = (load_file(scratch / "output")["output"] - expected).abs().max().item()
    print(f"{name}: largest difference {error:.1e}; gann {ours:.1f} ms, PyTorch {statistics.median(times):.1f} ms")
    return error <= TOLERANCE


torch.manual_seed(1)
with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
    models = {"sentence-transformers/all-MiniLM-L6-v2": bert, "timm/resnet18.a1_in1k": resnet}
    agreements = [compare(name, twin, Path(scratch)) for name, twin in models.items()]
sys.exit(not all(agreements))

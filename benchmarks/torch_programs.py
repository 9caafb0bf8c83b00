"""What `torch_compile.py` races. The models have their published sizes and random weights."""

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch import Tensor, nn, randn
from torch.nn import functional

Program = tuple[Callable[..., Any], tuple[Tensor, ...]]


def _text(config: Any, kind: Any = hf.AutoModel) -> Program:
    return kind.from_config(config).eval(), (torch.randint(100, 1000, (1, 128)),)


def _vision(config: Any) -> Program:
    return hf.AutoModel.from_config(config).eval(), (randn(1, 3, 224, 224),)


def _mobilenet() -> Program:
    """With the library's own random weights, its outputs vanish."""
    model = hf.MobileNetV2Model(hf.MobileNetV2Config()).eval()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return model, (randn(1, 3, 224, 224),)


def _widths(hidden: int, inner: int, layers: int, heads: int) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }


MODELS: dict[str, Callable[[], Program]] = {
    "minilm": lambda: _text(hf.BertConfig(**_widths(384, 1536, 6, 12))),
    "distilgpt2": lambda: _text(hf.GPT2Config(n_layer=6, use_cache=False)),
    "smollm2": lambda: _text(
        hf.LlamaConfig(**_widths(576, 1536, 30, 9), num_key_value_heads=3, use_cache=False)
    ),
    "t5-small-encoder": lambda: _text(hf.T5Config(), hf.AutoModelForTextEncoding),
    "vit-tiny": lambda: _vision(hf.ViTConfig(**_widths(192, 768, 12, 3))),
    "swin-tiny": lambda: _vision(hf.SwinConfig()),
    "resnet-50": lambda: _vision(hf.ResNetConfig()),
    "mobilenet-v2": _mobilenet,
    "convnext-tiny": lambda: _vision(hf.ConvNextConfig()),
    "segformer-b0": lambda: _vision(hf.SegformerConfig()),
}


def _transformer() -> Program:
    blocks = (
        nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True) for _ in range(2)
    )
    layers = nn.Embedding(1000, 256), *blocks, nn.Linear(256, 1000), nn.Flatten(0, 1)
    return nn.Sequential(*layers), (torch.randint(1000, (8, 64)), torch.randint(1000, (512,)))


def _convolutional() -> Program:
    layers: list[nn.Module] = []
    for before, after in ((3, 32), (32, 64), (64, 128)):
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 10))
    return network, (randn(32, 3, 32, 32), torch.randint(10, (32,)))


TRAINED: dict[str, Callable[[], Program]] = {
    "transformer": _transformer,
    "convolutional": _convolutional,
}


def _focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    loss = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return ((1 - torch.exp(-loss)) ** 2 * loss).mean()


def _distillation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    wanted = (teacher / 2).log_softmax(-1)
    return (wanted.exp() * (wanted - (student / 2).log_softmax(-1))).sum(-1).mean()


def _contrastive_loss(a: Tensor, b: Tensor) -> Tensor:
    logits = functional.normalize(a) @ functional.normalize(b).T / 0.07
    return functional.cross_entropy(logits, torch.arange(len(a)))


def _chamfer_distance(a: Tensor, b: Tensor) -> Tensor:
    squares = ((a[:, None] - b[None]) ** 2).sum(-1)
    return squares.amin(0).mean() + squares.amin(1).mean()


def _manhattan_distances(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, None] - b[None]).abs().sum(-1)


def _box_overlaps(a: Tensor, b: Tensor) -> Tensor:
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clamp(min=0).prod(-1)
    of_a, of_b = ((each[:, 2:] - each[:, :2]).prod(-1) for each in (a, b))
    return shared / (of_a[:, None] + of_b - shared)


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


def _residual_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = x + residual
    spread = torch.sqrt(y.var(-1, keepdim=True, unbiased=False) + 1e-5)
    return (y - y.mean(-1, keepdim=True)) / spread * weight + bias


def _rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def _adam_step(weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor) -> Tensor:
    mean.lerp_(gradient, 0.1)
    square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    return weight.addcdiv_(mean, square.sqrt() + 1e-8, value=-1e-3)


def _boxes(count: int) -> Tensor:
    return torch.rand(count, 2, 2).cumsum(1).flatten(1)


FUNCTIONS: dict[str, Callable[[], Program]] = {
    "focal-loss": lambda: (_focal_loss, (randn(4096, 80), torch.rand(4096, 80))),
    "distillation-loss": lambda: (_distillation_loss, (*randn(2, 256, 1000),)),
    "contrastive-loss": lambda: (_contrastive_loss, (*randn(2, 256, 128),)),
    "chamfer-distance": lambda: (_chamfer_distance, (*randn(2, 1024, 3),)),
    "manhattan-distances": lambda: (_manhattan_distances, (*randn(2, 256, 64),)),
    "box-overlaps": lambda: (_box_overlaps, (_boxes(500), _boxes(500))),
    "rms-norm": lambda: (_rms_norm, (randn(256, 1024), randn(1024))),
    "residual-norm": lambda: (_residual_norm, (*randn(2, 256, 768), *randn(2, 768))),
    "rotary": lambda: (_rotary, (randn(1, 16, 256, 64), *randn(2, 256, 64))),
    "adam-step": lambda: (_adam_step, (*randn(3, 512, 512), torch.rand(512, 512))),
}

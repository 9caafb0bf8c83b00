"""Float32 products and convolutions with weights of 8 or 16 bits, and with float32 ones beside."""

from dataclasses import dataclass

import metasched as ms


@dataclass(frozen=True, slots=True)
class NarrowWeights:
    """A matrix product, or with an image's shape a 3×3 convolution. int8 comes with scales."""

    shape: tuple[int, ...]
    columns: int
    dtype: str

    def __call__(self) -> ms.Workload:
        x, is_image = ms.placeholder(self.shape, name="X"), len(self.shape) == 4
        shape = (*(3, 3) * is_image, self.shape[-1], self.columns)
        inputs = [x, w := ms.placeholder(shape, self.dtype, "W", constant=True)]
        if self.dtype == "int8":
            inputs.append(scale := ms.placeholder((self.columns,), name="S", constant=True))
            weights = ms.compute(shape, lambda *at: w[at].astype("float32") * scale[at[-1]])
        else:
            weights = w
        y = ms.ops.conv2d(x, weights, padding=1) if is_image else ms.ops.matmul(x, weights)
        return ms.Workload(inputs, [y])


_SHAPES = {
    # 67 MB in int8, which is beyond the caches.
    "one-row": ((1, 4096), 16384),
    "many-rows": ((192, 640), 1536),
    "conv": ((1, 14, 14, 256), 256),
}
NARROW_WEIGHTS = {
    f"{dtype}-weights-{name}": NarrowWeights(shape, columns, dtype)
    for name, (shape, columns) in _SHAPES.items()
    for dtype in ("float32", "float16", "bfloat16", "int8")
}

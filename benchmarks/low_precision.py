"""Products of 8-bit integers and of bfloat16. Weights are constants, unless a name says not."""

from dataclasses import dataclass

import metasched as ms

OUTPUT_ZERO = 128


@dataclass(frozen=True, slots=True)
class Matmul:
    """`[rows, depth] @ [depth, columns]`, in int32 or float32."""

    rows: int
    columns: int
    depth: int
    dtypes: tuple[str, str] = ("uint8", "int8")
    has_weights: bool = True

    def __call__(self) -> ms.Workload:
        x = ms.placeholder((self.rows, self.depth), self.dtypes[0], "X")
        w = ms.placeholder(
            (self.depth, self.columns), self.dtypes[1], "W", constant=self.has_weights
        )
        total = "float32" if x.dtype.is_float else "int32"
        return ms.Workload([x, w], [ms.ops.matmul(x, w, out_dtype=total)])


@dataclass(frozen=True, slots=True)
class Convolution:
    """From a uint8 image to another, since the peers' fast kernels give no int32."""

    size: int
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1

    @property
    def scale(self) -> float:
        """It spreads the sums of random numbers over the output's range."""
        return 1 / (200 * self.kernel * float(self.inputs**0.5))

    def __call__(self) -> ms.Workload:
        x = ms.placeholder((1, self.size, self.size, self.inputs), "uint8", "X")
        shape = (self.kernel, self.kernel, self.inputs, self.outputs)
        w = ms.placeholder(shape, "int8", "W", constant=True)
        sums = ms.ops.conv2d(x, w, stride=self.stride, padding=self.kernel // 2)

        def requantized(*at: ms.Expr) -> ms.Expr:
            return (ms.round(sums[at].astype("float32") * self.scale) + OUTPUT_ZERO).astype("uint8")

        return ms.Workload([x, w], [ms.compute(sums.shape, requantized, "Y")])


INT8: dict[str, Matmul | Convolution] = {
    "int8-matmul": Matmul(192, 1536, 640),
    "int8-square": Matmul(1024, 1024, 1024),
    "int8-skinny": Matmul(6, 1000, 2048),
    "int8-one-row": Matmul(1, 4096, 4096),
    "int8-primes": Matmul(509, 521, 503),
    "int8-two-inputs": Matmul(256, 384, 512, has_weights=False),
    "int8-signed": Matmul(192, 1536, 640, ("int8", "int8")),
    "int8-signed-primes": Matmul(509, 521, 503, ("int8", "int8")),
    "int8-conv3x3": Convolution(56, 64, 64, kernel=3),
    "int8-conv3x3-deep": Convolution(14, 256, 256, kernel=3),
    "int8-conv1x1": Convolution(28, 512, 128, kernel=1),
    "int8-conv-strided": Convolution(56, 128, 128, kernel=3, stride=2),
    "int8-stem": Convolution(224, 3, 64, kernel=7, stride=2),
}

LOW_PRECISION = {**INT8, "bfloat16-matmul": Matmul(192, 1536, 640, ("bfloat16", "bfloat16"))}

from miopy_example.log_cosh import LogCoshLoss
from miopy_example.normalize import Normalize
from miopy_example.plain_softmax import PlainSoftmax
from miopy_example.squares import SumOfSquares

import miopy.testing

long = miopy.TensorDescriptor(shape=(10_007,), dtype="float16")

test_log_cosh = miopy.testing.suite(LogCoshLoss)
test_normalize = miopy.testing.suite(Normalize)
test_plain_softmax = miopy.testing.suite(PlainSoftmax)
test_squares = miopy.testing.suite(SumOfSquares, miopy.MSELoss(input=long, target=long))

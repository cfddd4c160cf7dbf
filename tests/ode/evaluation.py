import pytensor


def function(inputs, outputs):
    """Compiles only this package's Ops, which the tests share, and not each graph around them."""
    return pytensor.function(inputs, outputs, mode="FAST_COMPILE")


def value(outputs):
    return function([], outputs)()

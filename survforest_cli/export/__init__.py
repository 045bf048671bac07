"""A model as an ONNX graph, from the values of its features to the columns of `predict`."""

from survforest_cli.errors import InputError

try:
    import onnx  # noqa: F401
except ImportError:
    raise InputError(
        "Exporting needs the onnx package. Install survforest with its 'onnx' extra, "
        "or run: pip install onnx"
    ) from None

"""`csiloc export`."""

from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli.options import ModelFile
from csiloc.core.errors import InputError
from csiloc.core.files import open_atomic


def run_command(
    model_file: ModelFile,
    output: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="Where to write the network.")],
) -> None:
    """Write a CNN model's network as ONNX, for other runtimes."""
    from onnx.helper import set_model_props

    from csiloc.methods.cnn import Cnn
    from csiloc.methods.cnn.graph import build_export_model
    from csiloc.model import load

    model = load(model_file)
    if not isinstance(model.method, Cnn):
        raise InputError(
            f"{model_file}: method {model.method_name} has no network to export; fit with --method cnn"
        )
    onnx_model = build_export_model(model.method.network)
    metadata = {
        "links": ",".join(link.name for link in model.method.link_config.links),
        "window": str(model.window),
        "radius_m": f"{model.method.postprocessor.radius_m:.4f}",
        "simulated": str(model.site.simulated).lower(),
    }
    set_model_props(onnx_model, metadata)
    with open_atomic(output, [model_file]) as file:
        file.write(onnx_model.SerializeToString())

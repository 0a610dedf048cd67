"""A network as an ONNX graph.

The graph is built from the weights each time. A model file holds no graph, because one could name other
files to read, or loop for ever.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto

from csiloc.core.arrays import FloatArray
from csiloc.methods.cnn.architecture import LAYER_COUNT, POOL_LAYER
from csiloc.methods.cnn.image import PACKET_COUNT
from csiloc.methods.cnn.network import HeatMapHead, Network
from csiloc.methods.cnn.onnx_builder import GraphBuilder
from csiloc.methods.cnn.runtime import create_session, run_session

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


class NetworkOutputs(NamedTuple):
    """What a network computes for some windows."""

    outputs: FloatArray
    """(n_windows, n_outputs): those of the last layer."""
    fingerprints: FloatArray
    """(n_windows, n_links, n_features): the encoded input's mean over packets; zeros for a missing link."""


def run_network(network: Network, images: FloatArray) -> NetworkOutputs:
    """Return the outputs of `network` for `images`."""
    return NetworkOutputs(*run_session(_get_session(network), images))


def build_export_model(network: Network) -> ModelProto:
    """Return `network` as a model from `image` (windows, rows, columns, channels) to `xy_m` (windows, 2)."""
    graph = GraphBuilder()
    outputs = _add_layers(
        graph, network, network.encoding.add_nodes(graph, network.inference_packets), expand_selu=False
    )
    head = network.head
    if isinstance(head, HeatMapHead):
        xy_m = graph.add_node("MatMul", graph.add_node("Softmax", outputs), head.grid.xy_m)
    else:
        xy_m = graph.add_node("Add", graph.add_node("Mul", outputs, head.scale_m), head.centre_m)
    return graph.build_model(network.encoding.image_shape, {"xy_m": (xy_m, (2,))})


@lru_cache(maxsize=2)
def _get_session(network: Network) -> Any:
    graph = GraphBuilder()
    encoded = network.encoding.add_nodes(graph, network.inference_packets)
    fingerprint_shape = (len(network.encoding.mean), network.encoding.mean[0].size)
    packet_count = len(network.inference_packets)
    rows = graph.add_reshape(encoded, packet_count, fingerprint_shape[1])
    # A matrix product is several times faster than ReduceMean.
    means = graph.add_node("MatMul", np.full((1, packet_count), 1 / packet_count), rows)
    fingerprints = graph.add_reshape(means, *fingerprint_shape)
    outputs = {
        "outputs": (_add_layers(graph, network, encoded, expand_selu=True), (network.head.output_count,)),
        "fingerprints": (fingerprints, fingerprint_shape),
    }
    return create_session(graph.build_model(network.encoding.image_shape, outputs).SerializeToString())


def _add_layers(graph: GraphBuilder, network: Network, encoded: str, *, expand_selu: bool) -> str:
    """Return the last layer's output. `expand_selu` trades a plain graph for speed in onnxruntime."""
    node = graph.add_node
    input_gain = 1.0  # the factor that `tensor` lacks, which the next weights supply
    packet_count = len(network.inference_packets)
    dilation = network.packet_dilation * packet_count // PACKET_COUNT
    tensor = node(
        "Transpose",
        graph.add_reshape(encoded, packet_count, *network.encoding.mean.shape[1:]),
        perm=(0, 3, 1, 2),
    )
    for index, layer in enumerate(network.layers):
        if layer.kind == "pool":
            tensor = node("AveragePool", tensor, kernel_shape=(packet_count, 1))
            continue
        if layer.kind == "flatten":
            tensor = graph.add_reshape(tensor, network.layers[index + 1].shape[1])
            continue
        weights, biases = network.get_layer_parameters(index)
        weights = input_gain * weights
        if layer.kind == "conv":
            tensor = node(
                "Conv",
                tensor,
                weights.transpose(0, 3, 1, 2),
                biases,
                strides=(1, layer.stride),
                pads=layer.get_padding(dilation) * 2,
                dilations=(dilation, 1),
            )
        else:
            tensor = node("Gemm", tensor, weights, biases, transB=1)
        if expand_selu and index + 1 < POOL_LAYER:
            tensor, input_gain = _add_unscaled_selu(graph, tensor), SELU_SCALE
        elif index + 1 < LAYER_COUNT:
            tensor, input_gain = node("Selu", tensor), 1.0
    return tensor


def _add_unscaled_selu(graph: GraphBuilder, tensor: str) -> str:
    """Return SELU(`tensor`) / SELU_SCALE, from operators that onnxruntime vectorises, unlike its own Selu."""
    node = graph.add_node
    negative = node("Clip", tensor, np.finfo(np.float32).min, 0)
    saturating = node("Mul", node("Sub", node("Exp", negative), 1), SELU_ALPHA)
    return node("Add", node("Sub", tensor, negative), saturating)

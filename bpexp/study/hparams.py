"""A run's row in TensorBoard's HParams tab."""

import math
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.plugins.hparams import api_pb2, plugin_data_pb2

from bpexp.config.recipe import Run
from bpexp.study.records import Result

# What a run without the metric gets, so that it sorts last. NaN would break the sorting of the whole column.
_WORST = {"accuracy": -math.inf, "rmse": math.inf, "loss": math.inf}


def session_start(run: Run) -> Summary:
    info = plugin_data_pb2.SessionStartInfo(group_name=run.id)
    for key, value in run.columns.items():
        if isinstance(value, int | float):
            info.hparams[key].number_value = value
        elif value is not None:
            info.hparams[key].string_value = value
    return _summary("session_start_info", session_start_info=info)


def session_end(result: Result) -> Summary:
    status = api_pb2.STATUS_SUCCESS if result.status == "done" else api_pb2.STATUS_FAILURE
    summary = _summary("session_end_info", session_end_info=plugin_data_pb2.SessionEndInfo(status=status))
    for name, value in result.metrics.items():
        summary.value.add(tag=f"result/{name}", simple_value=value)
    return summary


def _summary(name: str, **content: Any) -> Summary:
    data = plugin_data_pb2.HParamsPluginData(version=0, **content).SerializeToString()
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="hparams", content=data))
    return Summary(value=[Summary.Value(tag=f"_hparams_/{name}", metadata=metadata)])

"""The `kubeflow` section of the config."""

from captions.section import Section


class KubeflowSettings(Section):
    """How the steps run on Kubeflow Pipelines."""

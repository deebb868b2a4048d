"""The specs of PhysicsNeMo's networks. PhysicsNeMo's own classes check `model.options`."""

from domino_pipe.models.physicsnemo.adapters import DoMINO, GeoTransolver, Transolver
from domino_pipe.models.physicsnemo.meshgraphnet import MeshGraphNet, default_settings
from domino_pipe.models.spec import ModelSpec

TRANSOLVER = ModelSpec("transolver", Transolver)
GEOTRANSOLVER = ModelSpec("geotransolver", GeoTransolver)
DOMINO = ModelSpec("domino", DoMINO)
MESHGRAPHNET = ModelSpec("meshgraphnet", MeshGraphNet, defaults=default_settings)
